"""Fetch the backlog and decode it to Arrow with Tidemark's own code, and do none of the job."""

import asyncio
import gc
import sys
import time
from pathlib import Path

import msgspec
import pyarrow as pa
from aiokafka import TopicPartition

from pipeline.cli.runtime import reuse_freed_memory
from pipeline.messages.decode import decode
from pipeline.settings import Settings
from pipeline.worker.consumer_config import consumer_arguments
from pipeline.worker.slicing import slicing_consumer

from .job import DONE, REPORT, Job, Report, read_job


async def consume(job: Job) -> Report:
    arguments = consumer_arguments(Settings(kafka=job.kafka)) | {"group_id": None}
    async with slicing_consumer(arguments) as consumer:
        gc.freeze()
        gc.set_threshold(50_000)
        started, cpu_started = time.monotonic(), time.process_time()
        consumer.assign([TopicPartition(job.topic, number) for number in range(job.partitions)])
        left, records = job.messages, 0
        while left > 0:
            values: list[bytes] = []
            while len(values) < min(job.batch_rows, left):
                for (piece,) in (await consumer.getmany(timeout_ms=1000, max_records=1)).values():
                    values += piece.values
            messages, _ = decode(values)
            left, records = left - len(values), records + len(messages["records"].flatten())
        return Report(time.monotonic() - started, time.process_time() - cpu_started, records, {})


if __name__ == "__main__":
    reuse_freed_memory()
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow was loaded before that could choose it.
    folder = Path(sys.argv[1])
    (folder / REPORT).write_bytes(msgspec.json.encode(asyncio.run(consume(read_job(folder)))))
    print(DONE, flush=True)
    time.sleep(60)  # The contest takes an exit for a failure, and ends the process itself.
