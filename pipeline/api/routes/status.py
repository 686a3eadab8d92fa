"""The state of the whole deployment, for its admin."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from typing import TypeVar

import httpx
from fastapi import APIRouter
from msgspec import Struct

from pipeline.api.access import Admin
from pipeline.api.backend import Engines
from pipeline.api.bodies import Json, described
from pipeline.api.parameters import V1
from pipeline.api.routes.health import answered
from pipeline.broker.topics import MESSAGES, Topics
from pipeline.errors import Unavailable
from pipeline.store.checkpoints import load_checkpoints
from pipeline.store.sizes import LevelSize, level_sizes

T = TypeVar("T")

router = APIRouter(tags=["Operating"])

_WORKER_SECONDS = 2


class WorkerStatus(Struct):
    """The worker that last claimed these partitions. `state` is `ready`, or why it is not."""

    address: str
    partitions: list[int]
    state: str
    lag: int | None


class Status(Struct):
    """An engine is `ready`, or says why not. `lag` counts the messages that are not yet committed."""

    kafka: str
    clickhouse: str
    lag: int | None
    workers: list[WorkerStatus]
    levels: list[LevelSize]


@router.get(V1 + "/status", **described(Status))
async def status(_: Admin, backend: Engines) -> Json:
    """It answers during an outage too, with what can still be known."""
    store = backend.store
    (kafka, topic), (clickhouse, stored) = await asyncio.gather(
        _tried("Kafka", asyncio.to_thread(_offsets, backend.topics)),
        _tried("ClickHouse", asyncio.to_thread(load_checkpoints, store)),
    )
    lags = None
    if topic and stored is not None:
        topic_id, firsts, ends = topic
        done = {at: each.settled.offset for at, each in stored.items() if each.topic_id == topic_id}
        lags = {at: max(end - max(done.get(at, 0), firsts[at]), 0) for at, end in ends.items()}
        await backend.synced()

    claims = defaultdict(list)
    for partition, owner in sorted(backend.state.owners.items()):
        claims[owner.address].append(partition)
    async with httpx.AsyncClient(timeout=_WORKER_SECONDS, trust_env=False) as client:
        states = await asyncio.gather(*(_worker_state(client, address) for address in claims))
    workers = [
        WorkerStatus(address, held, state, sum(lags.get(at, 0) for at in held) if lags else None)
        for (address, held), state in zip(claims.items(), states, strict=True)
    ]
    sizes = [] if stored is None else await asyncio.to_thread(level_sizes, store)
    return Json(Status(kafka, clickhouse, sum(lags.values()) if lags else None, workers, sizes))


def _offsets(topics: Topics) -> tuple[str, dict[int, int], dict[int, int]]:
    topic = topics.describe(MESSAGES)
    partitions = range(topic.partitions)
    return topic.id, topics.first_offsets(MESSAGES, partitions), topics.end_offsets(MESSAGES, partitions)


async def _tried(engine: str, question: Awaitable[T]) -> tuple[str, T | None]:
    try:
        return "ready", await answered(engine, question)
    except Unavailable as error:
        return str(error), None


async def _worker_state(client: httpx.AsyncClient, address: str) -> str:
    try:
        return (await client.get(f"{address}/readyz")).text.strip()[:200]
    except (httpx.HTTPError, httpx.InvalidURL):
        return "not answering"
