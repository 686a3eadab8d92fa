"""What the Python peers do with a message, and their meter."""

import csv
import gc
import io
import json
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import fastavro
from xxhash import xxh3_64_digest

from .device import Device, pack
from .ingest import Inserter
from .job import SERIES, Report, hand_in, read_job

_HEADER_BYTES = 10


class Work:
    def __init__(self, folder: Path) -> None:
        self.job = job = read_job(folder)
        self.left = job.messages
        self._folder = folder
        # Without its logical type a timestamp stays a number, which saves making a datetime.
        schema = json.loads(Path(job.schema_file).read_text(), object_hook=_without_logical_type)
        self._schema = fastavro.parse_schema(schema)
        self._inserter = Inserter(job.clickhouse, job.batch_rows) if job.clickhouse else None
        self._taken: dict[bytes, int] = defaultdict(int)
        self._kept = 0
        self._started = self._cpu_started = 0.0

    def take(self, key: bytes, value: bytes, device: Device) -> None:
        job = self.job
        if self.left == job.messages:
            self._start()
        self.left -= 1
        self._taken[key] += 1
        message = fastavro.schemaless_reader(io.BytesIO(value[_HEADER_BYTES:]), self._schema, None)
        horizon_ms = self._horizon_ms()
        for record in message["records"]:
            ts = record["ts"]
            points = {**record["numbers"], **record["booleans"], **record["texts"], **record["json"]}
            keys, values = pack([*points]), pack([*points.values()])
            fingerprint = xxh3_64_digest(keys + values, ts)
            if device.is_new(ts, fingerprint, job.remembered):
                self._kept += 1
                moved = device.add(keys, ts, values, job.max_data, horizon_ms)
                if self._inserter:
                    self._inserter.add(message, record, keys, fingerprint, ts >= horizon_ms, moved)

    def flush(self) -> None:
        if self._inserter:
            self._inserter.flush()

    def report(self, devices: Iterable[tuple[bytes, Device]]) -> None:
        self.flush()
        seconds, cpu_seconds = time.monotonic() - self._started, time.process_time() - self._cpu_started
        if not self._inserter:
            self._write_series(devices)
        taken = {key.decode(): count for key, count in self._taken.items()}
        hand_in(self._folder, Report(seconds, cpu_seconds, self._kept, taken))

    def _start(self) -> None:
        # The collector would otherwise walk the same long-lived objects over and over.
        gc.freeze()
        gc.set_threshold(200_000, 50, 50)
        self._started, self._cpu_started = time.monotonic(), time.process_time()

    def _horizon_ms(self) -> int:
        return time.time_ns() // 1_000_000 - self.job.forget_ms

    def _write_series(self, devices: Iterable[tuple[bytes, Device]]) -> None:
        with (self._folder / SERIES).open("w", newline="", encoding="utf-8") as file:
            for sender, device in devices:
                name = sender.decode()
                csv.writer(file).writerows(
                    (view, name, key, ts, *((value, None) if type(value) is float else (None, value)))
                    for view, key, ts, value in device.series(self.job.max_data, self._horizon_ms())
                )


def _without_logical_type(part: dict) -> dict | str:
    return part["type"] if "logicalType" in part else part
