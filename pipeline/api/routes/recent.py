"""Each series' recent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import msgspec
import pyarrow as pa
from fastapi import APIRouter, FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from pipeline.api.access import ReadOrg
from pipeline.api.backend import Engines
from pipeline.api.bodies import Json, described
from pipeline.api.parameters import DEV, Device, Keys
from pipeline.api.routes.devices import known_device
from pipeline.control.owners import WindowReader
from pipeline.control.state import ControlState
from pipeline.errors import Unavailable
from pipeline.store.windows import stored_windows

SOURCE_HEADER = "Tidemark-Source"

_SYNC_SECONDS = 2


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with closing(WindowReader(app.state.backend.settings, app.state.backend.store)) as app.state.windows:
        yield


router = APIRouter(tags=["Reading"], lifespan=_lifespan)


class RecentEvent(msgspec.Struct):
    ts: int
    value: Any


@router.get(DEV + "/recent", **described(dict[str, list[RecentEvent]]))
async def read_recent(org: ReadOrg, device: Device, keys: Keys, backend: Engines, request: Request) -> Json:
    """By key, oldest first. The header `Tidemark-Source` says `memory` or `database`."""
    state: ControlState | None = None
    with suppress(Unavailable, TimeoutError):  # Without Kafka there is no telling who owns the device.
        state = await asyncio.wait_for(asyncio.shield(backend.synced()), _SYNC_SECONDS)

    def answer() -> Json:
        if state:
            events, source = request.app.state.windows.read(state, org.id, device, keys)
        else:
            incarnation = backend.state.incarnation(org.id, device)
            events, source = stored_windows(backend.store, org.id, device, incarnation, keys), "database"
        if not len(events):
            known_device(backend, org.id, device)
        return Json(_by_key(events), headers={SOURCE_HEADER: source})

    return await run_in_threadpool(answer)


def _by_key(events: pa.Table) -> dict[str, list[RecentEvent]]:
    windows: dict[str, list[RecentEvent]] = {}
    for key, ts, number, text in zip(*(column.to_pylist() for column in events.columns), strict=True):
        windows.setdefault(key, []).append(RecentEvent(ts, msgspec.Raw(text) if text else number))
    return dict(sorted(windows.items()))
