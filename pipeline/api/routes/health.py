"""Probes and metrics. They need no key."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pipeline import metrics
from pipeline.api.backend import backend_of
from pipeline.api.bodies import json_content
from pipeline.api.errors import Error
from pipeline.errors import TidemarkError, Unavailable
from pipeline.gateway.coalescer import Coalescer
from pipeline.store.clickhouse import QueryFailed
from pipeline.store.migrations import require_current

T = TypeVar("T")

_PROBE_SECONDS = 3


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    schema_seen = False

    def check(_: object) -> None:
        """The next release's migration must not take every running process out of service at once."""
        nonlocal schema_seen
        if schema_seen:
            app.state.backend.store.rows("SELECT 1")
        else:
            require_current(app.state.backend.store)
            schema_seen = True

    app.state.schema_checks = Coalescer(check)
    yield


router = APIRouter(tags=["Operating"], lifespan=_lifespan, default_response_class=PlainTextResponse)


@router.get("/healthz")
async def alive() -> Response:
    return PlainTextResponse("alive\n")


@router.get("/readyz", responses={503: {"description": "An engine is away.", "content": json_content(Error)}})
async def ready(request: Request) -> Response:
    """Whether Kafka and ClickHouse answer, and the tables were this release's at the start."""
    await answered("ClickHouse", request.app.state.schema_checks.ask(None))
    await answered("Kafka", backend_of(request).synced())
    return PlainTextResponse("ready\n")


@router.get("/metrics")
async def prometheus_metrics() -> Response:
    return Response(generate_latest(metrics.API), media_type=CONTENT_TYPE_LATEST)


async def answered(engine: str, question: Awaitable[T]) -> T:
    """Raises `Unavailable` for any failure, and soon."""
    try:
        return await asyncio.wait_for(question, _PROBE_SECONDS)
    except TimeoutError:
        raise Unavailable(f"{engine} has not answered for {_PROBE_SECONDS} s") from None
    except (TidemarkError, QueryFailed) as error:
        raise Unavailable(str(error)) from None
