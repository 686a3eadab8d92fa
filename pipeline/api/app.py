"""The application: its routers, and what runs beside them."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI

from pipeline.api.backend import Backend
from pipeline.api.bodies import complete_document
from pipeline.api.console import serving
from pipeline.api.errors import explain_errors
from pipeline.api.routes import (
    accounts,
    credentials,
    deletion,
    devices,
    export,
    flows,
    health,
    history,
    latest,
    live,
    orgs,
    recent,
    sending,
    status,
)
from pipeline.api.unknown_parameters import refuse_unknown_parameters

# In the order in which they are tried. A router may have a lifespan of its own.
_ROUTERS = [
    health.router,
    latest.router,
    recent.router,
    history.router,
    devices.router,
    deletion.router,
    export.router,
    live.router,
    flows.router,
    orgs.router,
    credentials.router,
    accounts.router,
    status.router,
    serving.router,
]
_THREADS = 64
"""More than all the shares in `Resources` together, so that no request waits for a thread."""


def create_app(backend: Backend) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        app.state.sending = sending.Sending(backend)
        following = asyncio.create_task(backend.follow_control())
        yield
        following.cancel()

    app = FastAPI(
        title="Tidemark",
        summary="Send, read and manage device telemetry. Times go out as epoch milliseconds.",
        version=version("tidemark"),
        lifespan=lifespan,
        dependencies=[Depends(refuse_unknown_parameters)],
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # FastAPI's own pages would load scripts from a CDN, and traces would hold paths, and so tokens.
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.backend = backend
    explain_errors(app)
    # First, and not as an included router, because matching those costs more.
    app.router.routes.extend(sending.router.routes)
    for router in _ROUTERS:
        app.include_router(router)
    complete_document(app)
    return app
