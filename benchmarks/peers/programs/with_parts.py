"""The peers' job and no more, from the worker's own parts, with a meter on each step."""

import asyncio
import csv
import gc
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from aiokafka import TopicPartition

from pipeline.batch import saves
from pipeline.batch.decoded_batch import decoded_batch
from pipeline.batch.duplicates import after_a_twin, twins
from pipeline.batch.fetched import Slice, unpack
from pipeline.batch.key_ids import Numbered
from pipeline.batch.senders import senders_of
from pipeline.cli.runtime import reuse_freed_memory
from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.state import ControlState, Homes
from pipeline.settings import Settings
from pipeline.state.memory import Memory
from pipeline.worker.consumer_config import consumer_arguments
from pipeline.worker.slicing import slicing_consumer

from .job import SERIES, Job, Report, hand_in, read_job

_UNMETERED = "the store's answer about resends"


class Parts:
    def __init__(self, job: Job) -> None:
        self.kept, self.steps = 0, Counter[str]()
        self._control = ControlState(homes=Homes(job.partitions))
        self._memory = Memory(job.max_data, job.forget_ms // SECOND_MS)
        self._key_ids: dict[str, int] = {}
        self._stored: set[tuple[int, int, int]] = set()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        self.steps[name] += time.process_time() - started

    def take(self, slices: list[Slice]) -> None:
        memory = self._memory
        with self.step("decode, check and fingerprint"):
            batch = decoded_batch(unpack(slices))
            records, fingerprint = batch.valid.records, batch.valid.fingerprint
        with self.step("find devices and duplicates"):
            senders = senders_of(batch.messages, self._control)
            device, (slots, _) = (
                senders.of_message[records.message],
                memory.slots(senders.key, senders.incarnation),
            )
            new = ~after_a_twin(twins(device, records.ts, fingerprint), np.ones(len(records), bool))
        with self.step(_UNMETERED):
            identities = list(
                zip(*np.array([slots[device], records.ts, fingerprint], "i8").tolist(), strict=True)
            )
            new &= [identity not in self._stored for identity in identities]
            self._stored.update(identities)
            del identities
        with self.step("keep latest values and windows"):
            ids = np.array(
                [self._key_ids.setdefault(key, len(self._key_ids)) for key in records.keys.to_pylist()]
            )
            numbers, others = records.numbers.packed(len(records)), records.others.packed(len(records))
            numbered = Numbered(
                records.keys, numbers, others, ids[numbers.layouts.key], ids[others.layouts.key]
            )
            rows = saves.in_storage_order(new, device, records.ts)
            readings = saves.saves_of(numbered, device, records.ts, rows)
            events = saves.events_of(readings, slots, memory)
            memory.move_latest(events)
            memory.windows.add(events, now_ms())
            memory.tidy()
        self.kept += len(readings.rows)

    def series(self) -> Iterator[tuple]:
        memory, names = self._memory, list(self._key_ids)
        for sender in list(memory.devices()):
            for event in memory.recent(sender, now_ms()).to_pylist():
                value = (None, json.loads(event["text"])) if event["text"] else (event["value"], None)
                yield "recent", sender, names[event["key_id"]], event["ts"], *value
            slot, _ = memory.slots([sender], np.zeros(1, int))
            times, cells = memory.latest(memory.find(slot, np.arange(len(names))))
            for name, ts, cell, text in zip(
                names, times, cells, memory.texts.read(cells).to_pylist(), strict=True
            ):
                yield "latest", sender, name, ts, *((None, json.loads(text)) if text else (cell, None))


async def consume(job: Job, parts: Parts) -> None:
    async with slicing_consumer(
        consumer_arguments(Settings(kafka=job.kafka)) | {"group_id": None}
    ) as consumer:
        gc.disable()
        consumer.assign([TopicPartition(job.topic, number) for number in range(job.partitions)])
        left = job.messages
        while left > 0:
            slices: list[Slice] = []
            with parts.step("fetch and decompress"):
                while (messages := sum(piece.messages for piece in slices)) < min(job.batch_rows, left):
                    for some in (await consumer.getmany(timeout_ms=1000, max_records=1)).values():
                        slices += some
            parts.take(slices)
            left -= messages


def main(folder: Path) -> None:
    reuse_freed_memory()
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow was loaded before that could choose it.
    parts, started = Parts(job := read_job(folder)), time.monotonic()
    asyncio.run(consume(job, parts))
    seconds = time.monotonic() - started
    with (folder / SERIES).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(parts.series())
    del parts.steps[_UNMETERED]
    hand_in(folder, Report(seconds, parts.steps.total(), parts.kept, {}, parts.steps))
    time.sleep(60)  # The contest takes an exit for a failure, and ends the process itself.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
