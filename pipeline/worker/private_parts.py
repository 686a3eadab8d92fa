"""The parts of Faust and aiokafka that the worker replaces or reaches into.

Overriding a method that is gone raises nothing. The library would quietly go back to committing offsets or
skipping events, so a worker checks for each part before it starts.
"""

import dis
import inspect

import aiokafka
import faust
from aiokafka.consumer import fetcher
from faust.app.base import BootStrategy
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver

from pipeline.errors import Refused

_NEEDED: dict[object, str] = {
    faust.App: "on_first_start",
    faust.Table: "_new_store",
    BootStrategy: "enable_kafka_producer enable_web",
    TableManager: "add on_start _update_channels _tables_finalized _tables_registered",
    driver.AIOKafkaConsumerThread: "_create_worker_consumer _ensure_consumer _consumer on_start",
    driver.Consumer: (
        "_new_consumer_thread _drain_messages on_partitions_revoked on_partitions_assigned "
        "seek_to_committed commit verify_all_partitions_active"
    ),
    driver.Transport: "Consumer",
    aiokafka.AIOKafkaConsumer: "_fetcher _coordinator",
    fetcher: "MemoryRecords PartitionRecords",
    fetcher.Fetcher: "_fetch_max_wait_ms _records",
    fetcher.PartitionRecords: (
        "_unpack_records _consume_aborted_up_to _aborted_producers _records _tp next_fetch_offset"
    ),
}


def require_private_parts() -> None:
    for owner, names in _NEEDED.items():
        for name in names.split():
            if not hasattr(owner, name) and name not in _set_by_constructors(owner):
                raise Refused(
                    f"{getattr(owner, '__name__', owner)}.{name} is gone from this version of Faust or "
                    "aiokafka: install the versions that Tidemark pins"
                )


def _set_by_constructors(owner: object) -> set[str]:
    constructors = (inspect.unwrap(each.__init__) for each in getattr(owner, "__mro__", ()))
    code = (step for each in constructors if inspect.isfunction(each) for step in dis.get_instructions(each))
    return {step.argval for step in code if step.opname == "STORE_ATTR"}
