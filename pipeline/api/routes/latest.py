"""Latest values and attributes."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request
from msgspec import Raw, Struct

from pipeline.api import rows
from pipeline.api.access import ReadOrg, request_turn, token_holder
from pipeline.api.backend import Backend, Engines
from pipeline.api.bodies import Json, described
from pipeline.api.large_reads import read_in_budget
from pipeline.api.parameters import DEV, ORG, TOKEN, Cursor, Device, Keys, cursor_of, position_of
from pipeline.api.routes.devices import known_device
from pipeline.control.events import Org
from pipeline.store import devices
from pipeline.store.reading import TooLarge

MAX_DEVICES = 1_000

Kind = Literal["telemetry", "attributes"]

_NO_VALUES = Raw(b"{}")

router = APIRouter(tags=["Reading"])


class LatestValue(Struct):
    ts: int
    value: Any


Values = dict[str, LatestValue]


class FleetValues(Struct):
    devices: dict[str, Values]
    next: str | None


class DeviceAttributes(Struct):
    client: dict[str, Any]


@router.get(DEV + "/latest", **described(Values))
async def latest_values(org: ReadOrg, device: Device, backend: Engines, keys: Keys) -> Json:
    return await _of_device(backend, "telemetry", org.id, device, keys)


@router.get(DEV + "/attributes", **described(Values))
async def attributes(org: ReadOrg, device: Device, backend: Engines, keys: Keys) -> Json:
    return await _of_device(backend, "attributes", org.id, device, keys)


@router.get(ORG + "/latest", **described(FleetValues))
async def latest_values_of_devices(
    org: ReadOrg,
    backend: Engines,
    named: Annotated[
        list[str],
        Query(alias="device", default_factory=list, max_length=MAX_DEVICES, description="Repeats."),
    ],
    keys: Keys,
    limit: Annotated[
        int, Query(ge=1, le=MAX_DEVICES, description="Devices, when none is named.")
    ] = MAX_DEVICES,
    cursor: Cursor = None,
) -> Json:
    """Of the devices named, or else of all, a page at a time."""
    following = None
    if not named:
        after = position_of(cursor, str) if cursor else ""
        found = await asyncio.to_thread(devices.presences, backend.store, org.id, "", after, limit + 1)
        named = [each.device for each in found[:limit]]
        following = cursor_of(named[-1]) if len(found) > limit else None
    return Json(FleetValues(await _values(backend, "telemetry", org.id, named, keys), following))


async def _holder(request: Request, token: Annotated[str, Path()]) -> AsyncIterator[tuple[Org, str]]:
    org, device = await token_holder(request)
    async with request_turn(request, org, "read"):
        yield org, device


@router.get(TOKEN + "/attributes", **described(DeviceAttributes, security=[]))
async def attributes_by_token(
    holder: Annotated[tuple[Org, str], Depends(_holder, scope="function")],
    backend: Engines,
    client_keys: Annotated[str, Query(alias="clientKeys", description="With commas between.")] = "",
    shared_keys: Annotated[
        str, Query(alias="sharedKeys", description="There are no shared attributes.")
    ] = "",
) -> Json:
    """ThingsBoard's device API: a device reads its own attributes back."""
    org, device = holder
    keys = client_keys.split(",") if client_keys or shared_keys else []
    found = await _values(backend, "attributes", org.id, [device], keys, dated=False)
    return Json(DeviceAttributes(found[device]))


async def _of_device(backend: Backend, kind: Kind, org: str, device: str, keys: list[str]) -> Json:
    if (values := (await _values(backend, kind, org, [device], keys))[device]) is _NO_VALUES:
        await asyncio.to_thread(known_device, backend, org, device)
    return Json(values)


async def _values(
    backend: Backend, kind: Kind, org: str, named: Iterable[str], keys: list[str], *, dated: bool = True
) -> dict[str, Any]:
    """Each device's, as JSON text."""
    incarnations = {device: backend.state.incarnation(org, device) for device in named}

    def read(max_bytes: int) -> dict[str, Raw]:
        found = devices.last_values(backend.store, kind, org, incarnations, keys, max_bytes)
        if rows.member_bytes(found["key"], 2) + found["text"].nbytes > max_bytes:
            raise TooLarge
        return rows.values_json(found, dated=dated) if len(found) else {}

    return dict.fromkeys(incarnations, _NO_VALUES) | await read_in_budget(backend, org, read)
