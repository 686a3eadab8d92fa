"""Latest values and attributes."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request
from msgspec import Raw, Struct

from pipeline.api.access import ReadOrg, token_holder
from pipeline.api.backend import Backend, Engines
from pipeline.api.bodies import Json, described
from pipeline.api.parameters import DEV, ORG, TOKEN, Cursor, Device, Keys, cursor_of, position_of
from pipeline.api.routes.devices import known_device
from pipeline.control.events import Org
from pipeline.store import devices

MAX_DEVICES = 1_000

Kind = Literal["telemetry", "attributes"]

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
def latest_values(org: ReadOrg, device: Device, backend: Engines, keys: Keys) -> Json:
    return _of_device(backend, "telemetry", org.id, device, keys)


@router.get(DEV + "/attributes", **described(Values))
def attributes(org: ReadOrg, device: Device, backend: Engines, keys: Keys) -> Json:
    return _of_device(backend, "attributes", org.id, device, keys)


@router.get(ORG + "/latest", **described(FleetValues))
def latest_values_of_devices(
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
        found = devices.sightings(
            backend.store, org.id, "", position_of(cursor, str) if cursor else "", limit + 1
        )
        named = [each.device for each in found[:limit]]
        following = cursor_of(named[-1]) if len(found) > limit else None
    return Json(FleetValues(_values(backend, "telemetry", org.id, named, keys), following))


async def _holder(request: Request, token: Annotated[str, Path()]) -> tuple[Org, str]:
    return await token_holder(request)


@router.get(TOKEN + "/attributes", **described(DeviceAttributes, security=[]))
def attributes_by_token(
    holder: Annotated[tuple[Org, str], Depends(_holder)],
    backend: Engines,
    client_keys: Annotated[str, Query(alias="clientKeys", description="With commas between.")] = "",
    shared_keys: Annotated[
        str, Query(alias="sharedKeys", description="There are no shared attributes.")
    ] = "",
) -> Json:
    """ThingsBoard's device API: a device reads its own attributes back."""
    org, device = holder
    keys = client_keys.split(",") if client_keys or shared_keys else []
    found = _values(backend, "attributes", org.id, [device], keys)[device]
    return Json(DeviceAttributes({key: each.value for key, each in found.items()}))


def _of_device(backend: Backend, kind: Kind, org: str, device: str, keys: list[str]) -> Json:
    if not (values := _values(backend, kind, org, [device], keys)[device]):
        known_device(backend, org, device)
    return Json(values)


def _values(
    backend: Backend, kind: Kind, org: str, named: Iterable[str], keys: list[str]
) -> dict[str, Values]:
    key_ids = backend.key_ids(org, keys)
    lives = {device: backend.state.life(org, device) for device in named}
    table = devices.last_values(backend.store, kind, org, lives, key_ids)
    columns = [column.to_pylist() for column in table.columns]
    names = backend.key_names(org, max(columns[1], default=0))
    values: dict[str, Values] = {device: {} for device in lives}
    for device, key_id, ts, number, text in sorted(
        zip(*columns, strict=True), key=lambda row: names[row[1] - 1]
    ):
        values[device][names[key_id - 1]] = LatestValue(ts, Raw(text) if text else number)
    return values
