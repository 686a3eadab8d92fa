"""What a peer is told to do, and what it reports."""

from pathlib import Path

import msgspec


class Job(msgspec.Struct, frozen=True):
    kafka: str
    topic: str
    partitions: int
    group: str
    schema_file: str
    messages: int
    """How many this process takes before it reports."""
    max_data: int
    forget_ms: int
    remembered: int
    """How many of a device's fingerprints are kept."""
    commit_seconds: int
    batch_rows: int
    clickhouse: str = ""
    """Empty to store nothing."""


class Report(msgspec.Struct, frozen=True):
    seconds: float
    cpu_seconds: float
    kept: int
    """Records that were not duplicates."""
    taken: dict[str, int]
    """How many messages were read for each Kafka key."""
    steps: dict[str, float] = {}
    """The CPU seconds of each step, if the program meters them."""


JOB, REPORT, SERIES = "job.json", "report.json", "series.csv"
"""The files in a process's folder."""
DONE = "the report is written"


def read_job(folder: Path) -> Job:
    return msgspec.json.decode((folder / JOB).read_bytes(), type=Job)


def hand_in(folder: Path, report: Report) -> None:
    (folder / REPORT).write_bytes(msgspec.json.encode(report))
    print(DONE, flush=True)
