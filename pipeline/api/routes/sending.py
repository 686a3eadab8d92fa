"""Telemetry and attributes in, by API key or by ThingsBoard's device token."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request
from fastapi.routing import APIRoute
from msgspec import Struct
from starlette.types import Receive, Scope, Send

from pipeline.api.access import SCHEME, authorize, token_holder
from pipeline.api.backend import Backend
from pipeline.api.bodies import Json, described, json_content
from pipeline.api.parameters import DEV, TOKEN
from pipeline.api.unknown_parameters import refuse_unknown_parameters
from pipeline.control.events import Org
from pipeline.errors import Refused
from pipeline.gateway.commits import CommitWaiter
from pipeline.gateway.sender import Kind, Sender
from pipeline.store.receipts import new_receipt

_LARGE_BODY_BYTES = 16 << 10
_WAIT = {"true": True, "1": True, "false": False, "0": False}


class Accepted(Struct):
    """Kafka has the message."""

    records: int


class Committed(Accepted):
    """A worker has committed it. `skipped` counts values; `duplicates` and `refused` count records."""

    stored_records: int
    stored_points: int
    duplicates: int
    skipped: int
    refused: int


class Sending:
    """Make it on the event loop."""

    def __init__(self, backend: Backend) -> None:
        self._sender = Sender(backend.settings, backend.store, backend.control)
        self._commits = CommitWaiter(backend.store, backend.settings.wait_seconds)
        self._resources = backend.resources

    async def answer(self, request: Request, org: Org, device: str, kind: Kind, *, by_token: bool) -> Json:
        waits, body = _waits(request), await request.body()
        if len(body) > _LARGE_BODY_BYTES:
            # Parsing blocks the event loop. This lets one large body through in each pass of the loop.
            async with self._resources.parsing.turn(org.id):
                await asyncio.sleep(0)
        if not waits:
            records = await self._sender.send(org, device, kind, body, cast_texts=by_token)
            return Json(Accepted(records), 200 if by_token else 202)  # ThingsBoard's devices expect 200.
        with self._resources.commit_waiters.hold(org.id):
            receipt = new_receipt()
            records = await self._sender.send(org, device, kind, body, receipt=receipt, cast_texts=by_token)
            done = await self._commits.wait_for(receipt)
        counts = done.stored_records, done.stored_points, done.duplicates, done.skipped, done.refused
        return Json(Committed(records, *counts))


class _PlainRoute(APIRoute):
    """Calls its endpoint with the request alone. Solving dependencies would cost more than sending does."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.app = self._respond

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        await refuse_unknown_parameters(request)
        response = await self.endpoint(request)
        await response(scope, receive, send)


def _waits(request: Request) -> bool:
    if not request.scope["query_string"]:
        return False
    if (wait := _WAIT.get(request.query_params.get("wait", "false").lower())) is None:
        raise Refused("`wait` must be true or false")
    return wait


def _described(payload: dict[str, Any], *path: str) -> dict[str, Any]:
    wait = {
        "name": "wait",
        "in": "query",
        "schema": {"type": "boolean"},
        "description": "Until it is committed.",
    }
    parts = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in path]
    by_key = "org" in path
    route = described(
        Accepted,
        status=202 if by_key else 200,
        errors=[429, 504],
        parameters=[*parts, wait],
        requestBody={"required": True, "content": {"application/json": {"schema": payload}}},
        security=[{SCHEME: ["write"]}] if by_key else [],
    )
    if by_key:
        route["responses"][200] = {"description": "Committed.", "content": json_content(Committed)}
    return route


_VALUES = {"type": "object", "description": "Values by key.", "examples": [{"temperature": 21.5}]}
_DATED = {
    "type": "object",
    "properties": {"ts": {"type": ["integer", "string"]}, "values": _VALUES},
    "required": ["ts", "values"],
    "additionalProperties": False,
}
_READING = {"anyOf": [_VALUES | {"not": {"required": ["ts", "values"]}}, _DATED]}
_TELEMETRY = {"anyOf": [*_READING["anyOf"], {"type": "array", "items": _READING}]}

router = APIRouter(
    tags=["Sending"], route_class=_PlainRoute, generate_unique_id_function=lambda route: route.name
)


@router.post(DEV + "/telemetry", **_described(_TELEMETRY, "org", "device"))
async def send_telemetry(request: Request) -> Json:
    """One message, taken whole or not at all."""
    return await _by_key(request, "telemetry")


@router.post(TOKEN + "/telemetry", **_described(_TELEMETRY, "token"))
async def send_telemetry_by_token(request: Request) -> Json:
    """ThingsBoard's device API."""
    return await _by_token(request, "telemetry")


@router.post(DEV + "/attributes", **_described(_VALUES, "org", "device"))
async def send_attributes(request: Request) -> Json:
    return await _by_key(request, "attributes")


@router.post(TOKEN + "/attributes", **_described(_VALUES, "token"))
async def send_attributes_by_token(request: Request) -> Json:
    """ThingsBoard's device API."""
    return await _by_token(request, "attributes")


async def _by_key(request: Request, kind: Kind) -> Json:
    sending: Sending = request.app.state.sending
    org = await authorize(request, "write")
    return await sending.answer(request, org, request.path_params["device"], kind, by_token=False)


async def _by_token(request: Request, kind: Kind) -> Json:
    sending: Sending = request.app.state.sending
    return await sending.answer(request, *await token_holder(request), kind, by_token=True)
