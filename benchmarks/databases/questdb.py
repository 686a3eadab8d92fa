"""QuestDB, with deduplication and with materialized views for minutes, hours and days."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import pyarrow as pa

from benchmarks.databases import commands
from benchmarks.databases.database import PATIENCE_SECONDS, Answer, Database
from benchmarks.databases.line_protocol import lines
from benchmarks.databases.questdb_schema import TABLE, VIEWS, statements
from benchmarks.databases.server import Server
from benchmarks.databases.traffic import KEY, NUMBERS, TEXT, Shape, Span
from benchmarks.harness import Bench
from pipeline.local.ports import HOST, free_port

_MEAN = f"sum({KEY}_sum) / sum(readings)"


class QuestDB(Database):
    name = "QuestDB"

    def __init__(self, server: Server, shape: Shape) -> None:
        self._server = server
        for statement in statements(shape):
            self._rows(statement)

    @classmethod
    @contextmanager
    def started(cls, bench: Bench, shape: Shape) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(dir=bench.folder) as name:
            folder, address = Path(name), f"{HOST}:{free_port()}"
            # A sleeping thread would be late for a query, so it may spin where CPU is not metered.
            command = commands.questdb(folder, address, spinning=not shape.live)
            with Server(cls.name, command, folder, address) as server:
                yield cls(server, shape)

    def pids(self) -> dict[str, int]:
        return {self.name: self._server.pid}

    def send(self, messages: pa.RecordBatch) -> None:
        self._server.write(lines(messages, tags=["device", TEXT]))

    def catch_up(self) -> None:
        self._wait_for_log(TABLE)

    def settle(self) -> None:
        for view in VIEWS:
            self._rows(f"REFRESH MATERIALIZED VIEW {view} INCREMENTAL")
            self._wait(f"""
                SELECT refresh_base_table_txn >= base_table_txn AND view_status = 'valid', invalidation_reason
                FROM materialized_views() WHERE view_name = '{view}'
            """)
            self._wait_for_log(view)

    def force_merges(self) -> None:
        """It has no merges, but late rows split its partitions."""
        self._rows(f"ALTER TABLE {TABLE} SQUASH PARTITIONS")
        self.catch_up()
        self.settle()

    def disk_bytes(self) -> dict[str, int]:
        # An open column file has room reserved at its end, which it gives back when it is closed.
        self._server.restart()
        return {
            table: self._rows(f"SELECT sum(diskSize) FROM table_partitions('{table}')")[0][0]
            for table in (TABLE, *VIEWS)
        }

    def counts_and_sums(self, span: Span) -> tuple[Answer, Answer]:
        def by_key(aggregate: str) -> Answer:
            columns = ", ".join(f'{aggregate}("{key}")' for key in NUMBERS)
            (row,) = self._rows(f"SELECT {columns} FROM {TABLE} WHERE {_within(span)}")
            return dict(zip(NUMBERS, row, strict=True))

        return by_key("count"), by_key("ksum")

    def minute_means(self) -> dict[str, Callable[[Span], Answer]]:
        return {
            "raw rows": lambda span: self._sampled(TABLE, f"avg({KEY})", "1m", span),
            "minutes": lambda span: self._sampled("minutes", _MEAN, "1m", span),
        }

    def hour_means(self, span: Span) -> Answer:
        return self._sampled("hours", _MEAN, "1h", span)

    def maxima(self, span: Span) -> Answer:
        return dict(self._rows(f"SELECT device, max({KEY}) FROM {TABLE} WHERE {_within(span)}"))

    def _sampled(self, table: str, aggregate: str, bucket: str, span: Span) -> Answer:
        sampled = f"SELECT ts, {aggregate} AS mean FROM {table} WHERE {_within(span)} SAMPLE BY {bucket}"
        return dict(self._rows(f"SELECT ts::long / 1000, mean FROM ({sampled})"))

    def _wait_for_log(self, table: str) -> None:
        """A write is acknowledged once it is in the write-ahead log, and reaches the table later."""
        self._wait(f"""
            SELECT writerTxn = sequencerTxn, CASE WHEN suspended THEN concat('suspended: ', errorMessage) END
            FROM wal_tables() WHERE name = '{table}'
        """)

    def _wait(self, sql: str) -> None:
        """The query gives whether the work is done, and why it never will be."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            ((done, failure),) = self._rows(sql)
            if failure:
                raise RuntimeError(f"{self.name} gave up: {failure}")
            if done:
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {self.name}: {sql}")
            time.sleep(0.25)

    def _rows(self, sql: str) -> list[list]:
        answer = self._server.get("/exec", query=sql).json()
        # An error that arises once the answer has begun comes with status 200.
        if "error" in answer:
            raise RuntimeError(f"{self.name} failed: {answer['error']}")
        return answer.get("dataset", [])


def _within(span: Span) -> str:
    """Its timestamps are in microseconds."""
    return f"ts >= {span.start_ms * 1000} AND ts < {span.end_ms * 1000}"
