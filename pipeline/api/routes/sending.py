"""Telemetry and attributes in, by API key or by ThingsBoard's device token.

These routes take only the request, and `Shortcut` calls them: FastAPI would cost more than their own work.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from msgspec import Struct

from pipeline.api.access import SCHEME, authorize, token_holder
from pipeline.api.backend import Backend
from pipeline.api.bodies import Json, described, json_content
from pipeline.api.parameters import DEV, TOKEN
from pipeline.control.events import Org
from pipeline.errors import Refused
from pipeline.gateway.commits import Commits
from pipeline.gateway.outbox import Outbox
from pipeline.gateway.payloads import attribute_records, telemetry_records
from pipeline.gateway.quotas import Quotas
from pipeline.messages.avro.wire import RECEIPT_KEY
from pipeline.store.receipts import new_receipt

_READERS = {"telemetry": telemetry_records, "attributes": attribute_records}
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


class _Gateway:
    def __init__(self, backend: Backend) -> None:
        self._outbox = Outbox(backend.settings, backend.control)
        self._quotas, self._commits = Quotas(backend.store), Commits(backend.store)

    async def take(self, request: Request, org: Org, device: str, kind: str, status: int) -> Json:
        receipt = new_receipt() if _waits(request) else ""
        body = await request.body()
        records = _READERS[kind](body)
        metadata = {RECEIPT_KEY: receipt} if receipt else {}
        message = {"org": org.id, "device": device, "kind": kind, "records": records, "metadata": metadata}
        tally = await self._quotas.take(org)
        try:
            await self._outbox.send(message, len(body))
        except Exception:
            tally.messages -= 1
            raise
        if not receipt:
            return Json(Accepted(len(records)), status)
        fate = await self._commits.wait_for(receipt)
        counts = fate.stored_records, fate.stored_points, fate.duplicates, fate.skipped, fate.refused
        return Json(Committed(len(records), *counts))


def _waits(request: Request) -> bool:
    if not request.scope["query_string"]:
        return False
    if (wait := _WAIT.get(request.query_params.get("wait", "false").lower())) is None:
        raise Refused("`wait` must be true or false")
    return wait


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.gateway = _Gateway(app.state.backend)
    yield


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

router = APIRouter(tags=["Sending"], lifespan=_lifespan)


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


async def _by_key(request: Request, kind: str) -> Json:
    gateway: _Gateway = request.app.state.gateway
    return await gateway.take(
        request, await authorize(request, "write"), request.path_params["device"], kind, 202
    )


async def _by_token(request: Request, kind: str) -> Json:
    gateway: _Gateway = request.app.state.gateway
    return await gateway.take(request, *await token_holder(request), kind, 200)  # Its devices expect 200.
