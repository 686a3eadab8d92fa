"""Live values, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.responses import StreamingResponse

from pipeline.api.access import WatchOrg, authorize
from pipeline.api.bodies import described
from pipeline.api.errors import ApiError, Error, explained
from pipeline.api.live.poller import Poller
from pipeline.api.live.watcher import Scope, Watcher
from pipeline.api.parameters import ORG, Keys, checked_name
from pipeline.errors import TidemarkError, Unavailable

MAX_NAMED_DEVICES = 200

_KEY_CHECK_SECONDS = 1
_KEEP_ALIVE_SECONDS = 15
_EVENT_STREAM = "text/event-stream"
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.poller = poller = Poller(app.state.backend.store)
    stopping = asyncio.create_task(app.state.backend.stopping.wait())
    stopping.add_done_callback(lambda _: poller.close())
    yield
    stopping.cancel()


router = APIRouter(tags=["Live values"], lifespan=_lifespan)

Devices = Annotated[
    list[str],
    Query(
        alias="device",
        default_factory=list,
        max_length=MAX_NAMED_DEVICES,
        description="Repeats. Default: the whole organisation.",
    ),
]


async def _watcher(request: Request, org: WatchOrg, devices: Devices, keys: Keys) -> AsyncIterator[Watcher]:
    scope = Scope(
        org.id,
        frozenset(checked_name(device, "a device id") for device in devices),
        frozenset(checked_name(key, "a key") for key in keys),
    )
    watcher = request.app.state.poller.add(scope)
    try:
        yield watcher
    finally:
        request.app.state.poller.remove(watcher)


@router.get(ORG + "/live", **described(content={_EVENT_STREAM: {"schema": {"type": "string"}}}))
async def watch_live_values(
    request: Request, watcher: Annotated[Watcher, Depends(_watcher)]
) -> StreamingResponse:
    """The latest values, the comment `live`, then each that moves: `{"device", "key", "ts", "value"}`."""
    await watcher.changed.wait()  # For the snapshot, so that a failure still has a status.
    if watcher.ended:
        raise watcher.ended
    return StreamingResponse(_events(request, watcher), headers=_UNBUFFERED, media_type=_EVENT_STREAM)


async def _events(request: Request, watcher: Watcher) -> AsyncIterator[bytes]:
    comment_at, comment = 0.0, b": live\n\n"
    try:
        while True:
            watcher.changed.clear()
            async for chunk in watcher.chunks():
                while not (await _may_read(request) or watcher.ended):
                    await asyncio.sleep(_KEY_CHECK_SECONDS)
                if not watcher.ended:
                    yield chunk
            if watcher.ended:
                raise watcher.ended
            if time.monotonic() >= comment_at:
                yield comment
                comment_at, comment = time.monotonic() + _KEEP_ALIVE_SECONDS, b": keep-alive\n\n"
            try:
                async with asyncio.timeout(_KEY_CHECK_SECONDS):
                    await watcher.changed.wait()
            except TimeoutError:
                await _may_read(request)
    except (TidemarkError, ApiError) as error:
        yield b"event: error\ndata: %b\n\n" % msgspec.json.encode(Error(explained(error)[1]))


async def _may_read(request: Request) -> bool:
    """Raises once the key is revoked. False while there is no telling."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
            await authorize(request, "read")
        return True
    return False
