"""Rows a second from a file into Kafka, and the peak memory that it takes.

A row has a time, one of 1,000 devices, 8 numbers and 1 text. Each run is a process of its own.
In `messages.avro` each row is a `DeviceMessage`.
No worker runs, so the time ends when Kafka has acknowledged every message.
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import fastavro
import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.harness import Bench, Figures, peak_megabytes
from pipeline.clock import now_ms
from pipeline.importer.options import Options
from pipeline.importer.reader import read_file
from pipeline.importer.sending import send
from pipeline.ingest.producer import Producer
from pipeline.messages.avro import wire
from pipeline.messages.values import record_of
from pipeline.settings import Settings
from pipeline.store.receipts import new_receipt

KINDS = ("csv", "jsonl", "json", "parquet", "avro", "messages.avro")
RUNS = (*((kind, 1_000_000) for kind in KINDS), ("csv", 10_000_000))
DEVICES = 1000
PART_ROWS = 100_000
ROW_SCHEMA = {
    "type": "record",
    "name": "Row",
    "fields": [
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "device", "type": "string"},
        *({"name": f"sensor_{n}", "type": ["null", "double"]} for n in range(8)),
        {"name": "state", "type": ["null", "string"]},
    ],
}


def parts(rows: int) -> Iterator[pl.DataFrame]:
    dice, start_ms = np.random.default_rng(0), now_ms() - rows * 10
    for first in range(0, rows, PART_ROWS):
        row = np.arange(first, min(first + PART_ROWS, rows))
        yield pl.DataFrame(
            {
                "time": pl.Series(start_ms + row * 10).cast(pl.Datetime("ms", "UTC")),
                "device": "pump-" + pl.Series(row % DEVICES).cast(pl.String),
                **{f"sensor_{n}": dice.normal(50, 10, len(row)).round(2) for n in range(8)},
                "state": dice.choice(["running", "idle", "fault"], len(row)),
            }
        )


def records(rows: int) -> Iterator[dict[str, Any]]:
    for part in parts(rows):
        yield from part.with_columns(pl.col("time").dt.epoch("ms")).iter_rows(named=True)


def message_of(row: dict[str, Any]) -> dict[str, Any]:
    ts, device = row.pop("time"), row.pop("device")
    return {"org": "default", "device": device, "kind": "telemetry", "records": [record_of(ts, row)]}


def write(path: Path, rows: int) -> None:
    with path.open("wb") as file:
        match path.name.partition(".")[2]:
            case "csv":
                for number, part in enumerate(parts(rows)):
                    part.write_csv(file, include_header=number == 0)
            case "jsonl":
                for part in parts(rows):
                    part.write_ndjson(file)
            case "json":
                for number, part in enumerate(parts(rows)):
                    file.write((b"," if number else b"[") + part.write_json()[1:-1].encode())
                file.write(b"]")
            case "parquet":
                with pq.ParquetWriter(file, next(parts(1)).to_arrow().schema) as writer:
                    for part in parts(rows):
                        writer.write_table(part.to_arrow())
            case "avro":
                fastavro.writer(file, ROW_SCHEMA, records(rows), "deflate")
            case "messages.avro":
                fastavro.writer(file, wire.SCHEMA, map(message_of, records(rows)), "deflate")


def load(path: Path, settings: Settings) -> tuple[int, float, float]:
    """Records sent, seconds, and the process's peak megabytes."""
    started = time.perf_counter()
    with read_file(path, Options()) as reading:
        send(reading, Producer(settings=settings), new_receipt(), lambda stage, share: None)
    return reading.records, time.perf_counter() - started, peak_megabytes(os.getpid())


def run(bench: Bench) -> Figures:
    figures = {}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for kind, size in RUNS:
            rows, path = bench.scaled(size), bench.folder / f"readings.{kind}"
            fresh.submit(write, path, rows).result()
            with bench.deployment() as deployment:
                sent, seconds, peak = fresh.submit(load, path, deployment.settings).result()
            assert sent == rows
            figures[f"{kind}, {rows:,} rows, rows a second"] = rows / seconds
            figures[f"{kind}, {rows:,} rows, peak MB"] = peak
    return figures
