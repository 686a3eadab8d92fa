"""VictoriaMetrics as one node. It has no texts and no rollups, so every answer comes from raw samples."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import pyarrow as pa

from benchmarks.databases import commands
from benchmarks.databases.database import PATIENCE_SECONDS, Answer, Database
from benchmarks.databases.line_protocol import MEASUREMENT, lines
from benchmarks.databases.server import Server
from benchmarks.databases.traffic import KEY, NUMBERS, Shape, Span
from benchmarks.harness import Bench
from pipeline.clock import HOUR_MS, SECOND_MS
from pipeline.local.ports import HOST, free_port

_UNFINISHED = (
    "vm_active_merges",
    "vm_active_force_merges",
    "vm_pending_rows",
    'vm_parts{type="storage/inmemory"}',
    'vm_parts{type="indexdb/inmemory"}',
)


class VictoriaMetrics(Database):
    name = "VictoriaMetrics"
    keeps_text = False

    def __init__(self, server: Server) -> None:
        self._server = server

    @classmethod
    @contextmanager
    def started(cls, bench: Bench, shape: Shape) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(dir=bench.folder) as name:
            folder, address = Path(name), f"{HOST}:{free_port()}"
            with Server(cls.name, commands.victoriametrics(folder, address), folder, address) as server:
                yield cls(server)

    def pids(self) -> dict[str, int]:
        return {self.name: self._server.pid}

    def send(self, messages: pa.RecordBatch) -> None:
        self._server.write(lines(messages, tags=["device"]))

    def catch_up(self) -> None:
        self._server.get("/internal/force_flush")

    def settle(self) -> None:
        """Until all is on disk, and no merge has been seen for two seconds."""
        deadline, quiet = time.monotonic() + PATIENCE_SECONDS, 0
        while quiet < 3:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.name} was still merging after {PATIENCE_SECONDS} s")
            time.sleep(1)  # It renews its metrics once a second.
            quiet = 0 if any(self._metrics(*_UNFINISHED)) else quiet + 1

    def force_merges(self) -> None:
        self._server.get("/internal/force_merge")
        self.settle()

    def disk_bytes(self) -> dict[str, int]:
        samples, index = self._metrics(
            'vm_data_size_bytes{type="storage/', 'vm_data_size_bytes{type="indexdb/'
        )
        return {"samples": round(samples), "index": round(index)}

    def counts_and_sums(self, span: Span) -> tuple[Answer, Answer]:
        counts, sums = {}, {}
        for key in NUMBERS:
            both = f'aggr_over_time(("count_over_time", "sum_over_time"), {_samples(key, span)})'
            totals = self._instant(f"sum({both}) by (rollup)", "rollup", span)
            counts[key], sums[key] = totals.get("count_over_time", 0), totals.get("sum_over_time", 0)
        return counts, sums

    def minute_means(self) -> dict[str, Callable[[Span], Answer]]:
        return {"raw rows": lambda span: self._means(60 * SECOND_MS, span)}

    def hour_means(self, span: Span) -> Answer:
        return self._means(HOUR_MS, span)

    def maxima(self, span: Span) -> Answer:
        return self._instant(f"max_over_time({_samples(KEY, span)})", "device", span)

    def _means(self, bucket_ms: int, span: Span) -> Answer:
        """A mean of means takes one pass, and is exact while all devices send equally often."""
        # A window includes its end and not its start, so ask at each bucket's last millisecond.
        last_ms = bucket_ms - 1
        answer = self._server.get(
            "/api/v1/query_range",
            query=f"avg(avg_over_time({MEASUREMENT}_{KEY}[{bucket_ms}ms]))",
            start=span.start_ms + last_ms,
            end=span.end_ms - 1,
            step=f"{bucket_ms}ms",
        )
        return {
            round(seconds * SECOND_MS) - last_ms: float(mean)
            for series in answer.json()["data"]["result"]
            for seconds, mean in series["values"]
        }

    def _instant(self, query: str, label: str, span: Span) -> Answer:
        answer = self._server.get("/api/v1/query", query=query, time=span.end_ms - 1).json()
        return {series["metric"][label]: float(series["value"][1]) for series in answer["data"]["result"]}

    def _metrics(self, *prefixes: str) -> list[float]:
        """For each prefix, the sum of its own metrics that start so."""
        page, sums = self._server.get("/metrics").text.splitlines(), []
        for prefix in prefixes:
            if not (values := [float(line.split()[-1]) for line in page if line.startswith(prefix)]):
                raise LookupError(f"{self.name} has no metric {prefix}")
            sums.append(sum(values))
        return sums


def _samples(key: str, span: Span) -> str:
    return f"{MEASUREMENT}_{key}[{span.end_ms - span.start_ms}ms]"
