"""Rows a second from a file into Kafka, and the peak memory that it takes.

    python -m benchmarks.importing [--rows 1000000 10000000] [--format csv jsonl parquet]

A row has a time, one of 1,000 devices, 8 numbers and 1 text. Each run is a process of its own, against a
Kafka that this script starts. No worker runs, so the time ends when Kafka has acknowledged every message.
"""

import argparse
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from pipeline.broker.topics import Topics
from pipeline.clock import now_ms
from pipeline.ingest.files.options import Options
from pipeline.ingest.files.reader import read_file
from pipeline.ingest.files.sending import send
from pipeline.ingest.producer import Producer
from pipeline.local.kafka import KafkaServer
from pipeline.settings import Settings
from pipeline.store.receipts import new_receipt

DEVICES = 1000
PART_ROWS = 100_000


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


def write(path: Path, rows: int) -> None:
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, next(parts(1)).to_arrow().schema) as writer:
            for part in parts(rows):
                writer.write_table(part.to_arrow())
        return
    with path.open("wb") as file:
        for number, part in enumerate(parts(rows)):
            if path.suffix == ".csv":
                part.write_csv(file, include_header=number == 0)
            else:
                part.write_ndjson(file)


def load(path: Path, settings: Settings) -> tuple[int, float, int]:
    """Records sent, seconds, and the process's peak bytes."""
    started = time.perf_counter()
    with read_file(path, Options()) as reading:
        send(reading, Producer(settings=settings), new_receipt(), lambda stage, share: None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return reading.records, time.perf_counter() - started, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--format", nargs="+", choices=["csv", "jsonl", "parquet"], default=["csv"])
    arguments = parser.parse_args()
    with (
        TemporaryDirectory() as folder,
        KafkaServer(Path(folder) / "kafka") as kafka,
        # Files are written in a child too: on Linux a new process inherits its parent's peak.
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        settings = Settings(kafka=kafka.bootstrap)
        Topics(settings).create_missing(settings.partitions)
        print(f"{'format':8}{'rows':>12}{'file MB':>10}{'rows/s':>12}{'peak MB':>10}")
        for kind in arguments.format:
            for rows in arguments.rows:
                fresh.submit(write, path := Path(folder) / f"readings.{kind}", rows).result()
                sent, seconds, peak = fresh.submit(load, path, settings).result()
                if sent != rows:
                    sys.exit(f"only {sent:,} of {rows:,} rows were sent")
                size = path.stat().st_size
                print(f"{kind:8}{rows:12,}{size / 1e6:10,.0f}{rows / seconds:12,.0f}{peak / 1e6:10,.0f}")
                path.unlink()


if __name__ == "__main__":
    main()
