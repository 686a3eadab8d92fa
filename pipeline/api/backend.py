"""What the routes work with: the engines, and a fresh copy of what the control log has decided."""

import asyncio
import logging
from collections.abc import Callable
from typing import Annotated, ParamSpec, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from pipeline.api.resources import Resources
from pipeline.broker.topics import Topics
from pipeline.control.events import Org
from pipeline.control.log import ControlLog
from pipeline.control.state import ControlState
from pipeline.errors import TidemarkError
from pipeline.gateway.authenticator import Authenticator
from pipeline.gateway.coalescer import Coalescer
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

# Checking for new events costs nothing, but only a full sync notices an outage, or a topic that was replaced.
_CHECK_SECONDS, _CHECKS_PER_SYNC = 0.2, 10
_SETTLE_SECONDS = 0.35


class Backend:
    """`store`, `topics` and `control` block: call them from a `def` route, or in a thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store, self.topics = Store(settings), Topics(settings)
        self.control = ControlLog(settings, self.store)
        self.authenticator = Authenticator(settings, self.store, self.control)
        self.resources = Resources()
        self.stopping = asyncio.Event()
        """Set when the server begins to stop. It then waits for requests, so streams should end."""
        self._following = True
        self._syncs: Coalescer[None, ControlState] = Coalescer(lambda _: self.control.sync())

    @property
    def state(self) -> ControlState:
        """A fraction of a second old. Other threads add to it, so copy what you iterate over."""
        return self.control.state

    async def synced(self) -> ControlState:
        return await self._syncs.ask(None)

    async def org(self, org: str) -> Org:
        return self.state.orgs.get(org) or (await self.synced()).org(org)

    async def change(self, make: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        """Make a change that takes something away, and give the other API processes time to learn of it."""
        result = await run_in_threadpool(make, *arguments, **options)
        await asyncio.sleep(_SETTLE_SECONDS)
        return result

    async def follow_control(self) -> None:
        while True:
            try:
                await self.synced()
                if not self._following:
                    log.info("following the control log again")
                self._following = True
                await self._until_sync_is_due()
            except Exception as error:  # Whatever it was, the state must not go stale for good.
                if self._following:
                    unexplained = not isinstance(error, TidemarkError)
                    log.warning("cannot follow the control log: %s", error, exc_info=unexplained)
                self._following = False
                await asyncio.sleep(_CHECK_SECONDS)

    async def _until_sync_is_due(self) -> None:
        for _ in range(_CHECKS_PER_SYNC):
            await asyncio.sleep(_CHECK_SECONDS)
            if not self.control.seems_current():
                return


def backend_of(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _backend(request: Request) -> Backend:
    return backend_of(request)


Engines = Annotated[Backend, Depends(_backend)]
