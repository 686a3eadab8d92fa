"""API keys and device tokens."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Response
from fastapi.concurrency import run_in_threadpool
from msgspec import Meta, Struct

from pipeline.api.access import AnyKey, ManageOrg
from pipeline.api.backend import Backend, Engines
from pipeline.api.bodies import Json, body, described
from pipeline.api.parameters import DEV, ORG, V1, Device
from pipeline.control.events import Revoke
from pipeline.errors import Conflict, NotFound
from pipeline.store import credentials
from pipeline.store.credentials import DEVICE, Credential

MAX_API_KEYS = 1_000

router = APIRouter(tags=["Access"])

_SECRET = {"Cache-Control": "no-store"}


class KeyRequest(Struct, forbid_unknown_fields=True):
    scope: Literal["read", "write", "manage"]


class ApiKey(Struct):
    id: str
    scope: str
    created_at: int


class NewApiKey(ApiKey):
    """The key is shown only this once."""

    key: str


class ApiKeys(Struct):
    api_keys: list[ApiKey]


class Caller(Struct):
    """The admin has no organisation."""

    org: str | None
    scope: str


class TokenRequest(Struct, forbid_unknown_fields=True):
    """Give a token only to keep the one that a device holds already."""

    token: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z", min_length=16, max_length=128)] | None = None


class DeviceToken(Struct):
    token: str


@router.get(V1 + "/me", **described(Caller))
async def show_caller(caller: AnyKey) -> Json:
    return Json(Caller(caller.org or None, caller.scope))


@router.post(ORG + "/api-keys", **described(NewApiKey, takes=KeyRequest, status=201, errors=[409]))
def create_api_key(org: ManageOrg, backend: Engines, wanted: Annotated[KeyRequest, body(KeyRequest)]) -> Json:
    if len(credentials.held_by(backend.store, org.id)) >= MAX_API_KEYS:
        raise Conflict(f"an organisation may have {MAX_API_KEYS:,} API keys: revoke one first")
    secret = credentials.new_secret()
    made = credentials.add(backend.store, secret, org.id, wanted.scope)
    return Json(NewApiKey(made.id, made.scope, made.created_ms, secret), 201, _SECRET)


@router.get(ORG + "/api-keys", **described(ApiKeys))
def list_api_keys(org: ManageOrg, backend: Engines) -> Json:
    held = credentials.held_by(backend.store, org.id)
    return Json(ApiKeys([ApiKey(each.id, each.scope, each.created_ms) for each in held]))


@router.delete(ORG + "/api-keys/{id:text}", **described(status=204))
async def revoke_api_key(
    org: ManageOrg, backend: Engines, key_id: Annotated[str, Path(alias="id")]
) -> Response:
    held = await run_in_threadpool(credentials.held_by, backend.store, org.id)
    if not (found := [each for each in held if each.id == key_id]):
        raise NotFound("no API key has this id")  # Not quoted, since it may be the key itself.
    await _revoke(backend, found)
    return Response(status_code=204)


@router.post(DEV + "/token", **described(DeviceToken, takes=TokenRequest, status=201, errors=[409]))
async def create_token(
    org: ManageOrg, device: Device, backend: Engines, wanted: Annotated[TokenRequest, body(TokenRequest)]
) -> Json:
    """A token for ThingsBoard's device paths, shown only this once. It replaces the device's last one."""
    secret, state = wanted.token or credentials.new_secret(), await backend.synced()
    digest, incarnation = credentials.digest_of(secret), state.incarnation(org.id, device)
    held = await run_in_threadpool(credentials.held_by, backend.store, org.id, device)
    replaced = [
        each
        for each in held
        if (each.digest, each.incarnation) != (digest, incarnation) or each.id in state.revoked_ids
    ]
    if replaced == held:
        await run_in_threadpool(credentials.add, backend.store, secret, org.id, DEVICE, device, incarnation)
    await _revoke(backend, replaced)
    return Json(DeviceToken(secret), 201, _SECRET)


@router.delete(DEV + "/token", **described(status=204))
async def revoke_token(org: ManageOrg, device: Device, backend: Engines) -> Response:
    if not (held := await run_in_threadpool(credentials.held_by, backend.store, org.id, device)):
        raise NotFound(f"the device {device!r} has no token")
    await _revoke(backend, held)
    return Response(status_code=204)


async def _revoke(backend: Backend, revoked: list[Credential]) -> None:
    if revoked:
        # The event goes first: a process that cannot reach ClickHouse has no other way to learn of this.
        # If the write after it fails, the secret is refused but still listed, and the call can be repeated.
        event = Revoke(revoked[0].org, [each.id for each in revoked])
        await run_in_threadpool(backend.control.submit, event)
        await run_in_threadpool(credentials.revoke, backend.store, revoked)
