"""Tidemark, through its producer, a worker process and its public views."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import pyarrow as pa

from benchmarks.databases.database import PATIENCE_SECONDS, Answer, Database
from benchmarks.databases.traffic import KEY, Shape, Span
from benchmarks.harness import Bench, disk_bytes, settle, wait_for_messages
from pipeline import Producer
from pipeline.settings import Settings
from tests.support.deployment import Deployment


class Tidemark(Database):
    name = "Tidemark"
    # Devices reach Kafka all the time. A burst each second would make the broker look cheaper than it is.
    ticks_a_batch = 1

    def __init__(self, bench: Bench, deployment: Deployment, producer: Producer) -> None:
        self._bench, self._deployment, self._producer = bench, deployment, producer
        usual_timeout = Settings.model_fields["clickhouse_timeout"].default
        self._worker, self._sent = deployment.start_worker(clickhouse_timeout=usual_timeout), 0

    @classmethod
    @contextmanager
    def started(cls, bench: Bench, shape: Shape) -> Iterator[Self]:
        # A forced merge can take longer than anything that a worker waits for.
        deployment = bench.deployment(clickhouse_timeout=PATIENCE_SECONDS)
        with deployment, deployment.producer() as producer:
            yield cls(bench, deployment, producer)

    def pids(self) -> dict[str, int]:
        return {
            "worker": self._worker.process.pid,
            "ClickHouse": self._bench.clickhouse.pid,
            "Kafka": self._bench.kafka.pid,
        }

    def send(self, messages: pa.RecordBatch) -> None:
        self._producer.send_batch(messages)
        self._sent += len(messages)

    def catch_up(self) -> None:
        self._producer.flush()
        wait_for_messages(self._sent, self._worker)

    def settle(self) -> None:
        settle(self._deployment)

    def force_merges(self) -> None:
        for table in self.disk_bytes():
            self._deployment.store.execute(f"OPTIMIZE TABLE `{table}` FINAL")

    def disk_bytes(self) -> dict[str, int]:
        return disk_bytes(self._deployment)

    def counts_and_sums(self, span: Span) -> tuple[Answer, Answer]:
        rows = self._rows(
            f"SELECT key, count(), sumKahan(value) FROM readings WHERE {_within(span)} GROUP BY key"
        )
        return {key: count for key, count, _ in rows}, {key: total for key, _, total in rows}

    def minute_means(self) -> dict[str, Callable[[Span], Answer]]:
        minute = _milliseconds("toStartOfMinute(ts)")
        return {
            "raw rows": lambda span: self._grouped("readings", minute, "avg(value)", span),
            "minutes": lambda span: self._means("rollup_1m", span),
        }

    def hour_means(self, span: Span) -> Answer:
        return self._means("rollup_1h", span)

    def maxima(self, span: Span) -> Answer:
        return self._grouped("readings", "device", "max(value)", span)

    def _means(self, rollup: str, span: Span) -> Answer:
        return self._grouped(rollup, _milliseconds("ts"), "sum(sum) / sum(count)", span)

    def _grouped(self, view: str, group: str, aggregate: str, span: Span) -> Answer:
        where = f"{_within(span)} AND key = '{KEY}'"
        return dict(self._rows(f"SELECT {group}, {aggregate} FROM {view} WHERE {where} GROUP BY 1"))

    def _rows(self, sql: str) -> list[tuple]:
        return [tuple(row.values()) for row in self._deployment.store.rows(sql, use_query_cache=0)]


def _milliseconds(time: str) -> str:
    return f"toUnixTimestamp({time}) * 1000"


def _within(span: Span) -> str:
    start, end = (f"fromUnixTimestamp64Milli({ms})" for ms in (span.start_ms, span.end_ms))
    return f"org = 'default' AND ts >= {start} AND ts < {end}"
