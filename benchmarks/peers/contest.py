"""One backlog, and the ways to have it consumed. Each checks the output before it returns a figure."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import msgspec

from benchmarks.harness import Bench, cpu_seconds, drain, publish, settle
from benchmarks.peers.answer import Answer, WrongOutput, first_of_each, tabulate
from benchmarks.peers.ceiling import ready_made
from benchmarks.peers.commands import HERE
from benchmarks.peers.programs import ingest
from benchmarks.peers.programs.job import DONE, JOB, REPORT, SERIES, Job, Report
from benchmarks.traffic import DEVICES, MESSAGES, fleet_backlog
from pipeline.clock import SECOND_MS
from pipeline.local.process import Process
from pipeline.resources import SCHEMAS
from pipeline.store.windows import publish_limits
from tests.support.deployment import Deployment

_CORES = 2
_COMMIT_SECONDS = 30  # Kafka Streams' default, and longer than the others'.
_REMEMBERED = 64  # At scale 1 no resend is that many readings late. Smaller fleets report more often.
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Result:
    cpu_microseconds: float
    """A message."""
    messages_a_second: float
    step_microseconds: dict[str, float] = field(default_factory=dict)


class _Peer(Process):
    ready_text = DONE


class Contest:
    def __init__(self, bench: Bench, deployment: Deployment) -> None:
        self._bench, self._deployment, self._settings = bench, deployment, deployment.settings
        # The fleet shrinks with the backlog, so that windows fill at any scale.
        self._batches = list(fleet_backlog(bench.scaled(MESSAGES), bench.scaled(DEVICES)))
        self._count = publish(deployment, self._batches)
        self._messages = tabulate(self._batches)

    def one_worker(self) -> Result:
        return self._tidemark(self._deployment, 1)

    def worker_a_core(self) -> Result:
        """As many processes as a storing peer has. A topic belongs to one store, so they get a copy."""
        with self._bench.deployment() as copy:
            publish(copy, self._batches)
            return self._tidemark(copy, _CORES)

    def in_memory(self, name: str, command: list[str], share: float) -> Result:
        """One process takes a share of the backlog, and stores nothing."""
        job = self._job(round(share * self._count))
        ((folder, report),) = self._run(name, command, job, 1).items()
        answer = self._whole_answer if share == 1 else self._answer_for(name, job, [report])
        answer.check_state(name, report.kept, folder / SERIES)
        steps = {step: 1e6 * seconds / job.messages for step, seconds in report.steps.items()}
        return Result(1e6 * report.cpu_seconds / job.messages, job.messages / report.seconds, steps)

    def storing(self, name: str, command: list[str], share: float) -> Result:
        """A process for each core. Adding their rates means that neither pays for the other's late start."""
        with self._empty_store() as target:
            each = round(share * self._count / _CORES)
            job = self._job(each, clickhouse=target.variables["clickhouse"])
            reports = list(self._run(name, command, job, _CORES).values())
            self._answer_for(name, job, reports).check_views(name, target.settings)
        return Result(
            1e6 * sum(report.cpu_seconds for report in reports) / (each * _CORES),
            sum(each / report.seconds for report in reports),
        )

    def ceiling(self) -> Result:
        """The CPU is ClickHouse's, with the merges that follow."""
        answer, pid = self._whole_answer, self._bench.clickhouse.pid
        with self._empty_store() as target, ThreadPoolExecutor(_CORES) as senders:
            payloads = list(ready_made(answer.readings, self._settings))
            client = ingest.connect(target.variables["clickhouse"])
            started, cpu_before = time.monotonic(), cpu_seconds(pid)
            list(senders.map(partial(ingest.insert, client), payloads))
            seconds = time.monotonic() - started
            settle(target)
            cpu = cpu_seconds(pid) - cpu_before
            answer.check_views("ClickHouse alone", target.settings)
        return Result(1e6 * cpu / self._count, self._count / seconds)

    def _tidemark(self, deployment: Deployment, workers: int) -> Result:
        drained = drain(self._bench, deployment, self._count, workers)
        self._whole_answer.check_views("Tidemark", deployment.settings)
        settle(deployment)
        return Result(drained.microseconds(drained.worker_seconds), drained.messages / drained.seconds)

    @cached_property
    def _whole_answer(self) -> Answer:
        return Answer(self._messages, self._settings)

    def _answer_for(self, name: str, job: Job, reports: list[Report]) -> Answer:
        read = first_of_each(self._messages, sum((Counter(report.taken) for report in reports), Counter()))
        if len(read) != job.messages * len(reports):
            raise WrongOutput(f"{name} read {len(read)} of its {job.messages * len(reports)} messages")
        return Answer(read, self._settings)

    def _job(self, messages: int, **storing: object) -> Job:
        settings = self._settings
        return Job(
            kafka=settings.kafka,
            topic=self._deployment.topic(),
            partitions=settings.partitions,
            group=f"peer-{uuid.uuid4().hex[:8]}",
            schema_file=str(SCHEMAS / "avro" / "device_message.v1.avsc"),
            messages=messages,
            max_data=settings.max_data,
            forget_ms=settings.forget_time * SECOND_MS,
            remembered=min(round(_REMEMBERED / min(self._bench.scale, 1)), MESSAGES // DEVICES),
            commit_seconds=_COMMIT_SECONDS,
            batch_rows=settings.batch_messages,
            **storing,
        )

    def _run(self, name: str, command: list[str], job: Job, processes: int) -> dict[Path, Report]:
        folders = [self._bench.folder / f"{job.group}-{number}" for number in range(processes)]
        environment = os.environ | {"PYTHONPATH": str(HERE)}
        peers = [_Peer(name, [*command, str(at)], at / "log", environment) for at in folders]
        with ExitStack() as running:
            for folder, peer in zip(folders, peers, strict=True):
                folder.mkdir()
                (folder / JOB).write_bytes(msgspec.json.encode(job))
                running.callback(peer.kill)
                peer.start()
            for peer in peers:
                peer.wait_ready(_PATIENCE_SECONDS)
        return {at: msgspec.json.decode((at / REPORT).read_bytes(), type=Report) for at in folders}

    @contextmanager
    def _empty_store(self) -> Iterator[Deployment]:
        """Tidemark's tables with no worker."""
        with self._bench.deployment() as target:
            publish_limits(target.store, self._settings.max_data, self._settings.forget_time)
            yield target
