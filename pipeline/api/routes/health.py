"""Probes, metrics and the OpenAPI document. They need no key."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pipeline import metrics
from pipeline.api.backend import Backend
from pipeline.api.bodies import Json, error_responses
from pipeline.broker.topics import MESSAGES
from pipeline.errors import TidemarkError, Unavailable
from pipeline.gateway.coalescer import Coalescer
from pipeline.store.clickhouse import QueryFailed
from pipeline.store.migrations import require_current

T = TypeVar("T")

_PROBE_SECONDS = 3


Need = Literal["kafka", "either", "both"]


class _Readiness:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._has_started = backend, False
        self._schema: Coalescer[None, None] = Coalescer(lambda _: require_current(backend.store))
        self._clickhouse: Coalescer[None, object] = Coalescer(lambda _: backend.store.rows("SELECT 1"))
        self._kafka: Coalescer[None, object] = Coalescer(lambda _: backend.topics.describe(MESSAGES))

    async def check(self, need: Need) -> None:
        # Only once: the next release's migration must not take every running process out of service.
        if not self._has_started:
            await answered("ClickHouse", self._schema.ask(None))
            await answered("Kafka", self._backend.synced())
            self._has_started = True
        try:
            await answered("Kafka", self._kafka.ask(None))
        except Unavailable:
            if need != "either":
                raise
        else:
            if need != "both":
                return
        await answered("ClickHouse", self._clickhouse.ask(None))
        if need == "both":  # After an outage, the process must also have caught up with the control log.
            await answered("Kafka", self._backend.synced())


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.readiness = _Readiness(app.state.backend)
    yield


router = APIRouter(tags=["Operating"], lifespan=_lifespan, default_response_class=PlainTextResponse)


@router.get("/healthz")
async def alive() -> Response:
    return PlainTextResponse("alive\n")


@router.get("/readyz", responses=error_responses(400, 503))
async def ready(
    request: Request, need: Annotated[Need, Query(description="Which engines must answer.")] = "kafka"
) -> Response:
    """Whether it can take messages. To become ready at first, it needs both engines and current tables."""
    await request.app.state.readiness.check(need)
    return PlainTextResponse("ready\n")


@router.get("/metrics")
async def prometheus_metrics() -> Response:
    return Response(generate_latest(metrics.API), media_type=CONTENT_TYPE_LATEST)


@router.get("/openapi.json", include_in_schema=False)
async def openapi_document(request: Request) -> Json:
    return Json(request.app.state.document)


async def answered(engine: str, question: Awaitable[T]) -> T:
    """Raises `Unavailable` for any failure, and soon."""
    try:
        return await asyncio.wait_for(question, _PROBE_SECONDS)
    except TimeoutError:
        raise Unavailable(f"{engine} has not answered for {_PROBE_SECONDS} s") from None
    except (TidemarkError, QueryFailed) as error:
        raise Unavailable(str(error)) from None
