"""Devices and their profiles."""

from typing import Annotated

from fastapi import APIRouter, Query
from msgspec import Struct

from pipeline.api.access import ManageOrg, ReadOrg
from pipeline.api.backend import Backend, Engines
from pipeline.api.bodies import Json, body, described
from pipeline.api.parameters import DEV, ORG, Cursor, Device, checked_name, cursor_of, position_of
from pipeline.control.events import SetProfile
from pipeline.errors import NotFound
from pipeline.store import devices
from pipeline.store.devices import Presence

router = APIRouter(tags=["Devices"])


class DeviceInfo(Struct):
    """`last_seen` is null for a device that has a profile and has sent nothing yet."""

    id: str
    profile: str | None
    online: bool
    last_seen: int | None


class DevicePage(Struct):
    """`total` and `online` count all the devices that match."""

    devices: list[DeviceInfo]
    total: int
    online: int
    next: str | None


class DeviceChange(Struct, forbid_unknown_fields=True):
    """A device runs the flow that has its profile's name, if there is one."""

    profile: str | None


@router.get(ORG + "/devices", **described(DevicePage))
def list_devices(
    org: ReadOrg,
    backend: Engines,
    search: Annotated[str, Query(max_length=255, description="A part of the id, in any letter case.")] = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1_000,
    cursor: Cursor = None,
) -> Json:
    """Those that have sent a message, in order of id."""
    after = position_of(cursor, str) if cursor else ""
    found = devices.presences(backend.store, org.id, search, after, limit + 1)
    page = [_info(backend, org.id, each.device, each) for each in found[:limit]]
    total, online = devices.count(backend.store, org.id, search)
    return Json(DevicePage(page, total, online, cursor_of(page[-1].id) if len(found) > limit else None))


@router.get(DEV, **described(DeviceInfo))
def show_device(org: ReadOrg, device: Device, backend: Engines) -> Json:
    return Json(known_device(backend, org.id, device))


@router.put(DEV, **described(DeviceInfo, takes=DeviceChange))
async def set_profile(
    org: ManageOrg, device: Device, backend: Engines, change: Annotated[DeviceChange, body(DeviceChange)]
) -> Json:
    """It governs the messages that arrive from now on. The device need not have sent any."""

    def make() -> DeviceInfo:
        profile = checked_name(change.profile, "the profile") if change.profile else ""
        backend.control.submit(SetProfile(org.id, device, profile))
        return _looked_up(backend, org.id, device)

    return Json(await backend.change(make))


def known_device(backend: Backend, org: str, device: str) -> DeviceInfo:
    """Blocks. Raises `NotFound`, so that a read can tell a misspelt id from a device with no data."""
    info = _looked_up(backend, org, device)
    if info.last_seen is None and info.profile is None:
        raise NotFound(f"the organisation {org!r} has no device {device!r}")
    return info


def _looked_up(backend: Backend, org: str, device: str) -> DeviceInfo:
    return _info(
        backend,
        org,
        device,
        devices.presence(backend.store, org, device, backend.state.incarnation(org, device)),
    )


def _info(backend: Backend, org: str, device: str, seen: Presence | None) -> DeviceInfo:
    profile = backend.state.profile(org, device)
    return DeviceInfo(
        device, profile or None, bool(seen and seen.online), seen.last_seen_ms if seen else None
    )
