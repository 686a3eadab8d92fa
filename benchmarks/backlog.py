"""One worker drains the standard backlog: 2M messages from 10,000 devices, 1% duplicates and 1% late."""

import io
import time

import fastavro

from benchmarks.harness import Bench, Figures, disk_bytes, drain, publish
from benchmarks.traffic import MESSAGES, fleet_backlog
from pipeline.messages.avro import wire

_DECODED_SAMPLE = 200_000


def run(bench: Bench) -> Figures:
    readings = bench.scaled(MESSAGES)
    with bench.deployment() as deployment:
        drained = drain(bench, deployment, publish(deployment, fleet_backlog(readings)))
        (stored,) = deployment.rows("SELECT sum(count) AS numbers FROM rollup_1d")
        assert (drained.points, stored["numbers"]) == (9 * readings, 8 * readings)
        disk = disk_bytes(deployment)
    worker, decoding = drained.microseconds(drained.worker_seconds), _fastavro_microseconds(readings)
    return {
        "messages a second": drained.messages / drained.seconds,
        "data points a second": drained.points / drained.seconds,
        "worker CPU a message, µs": worker,
        "fastavro decoding alone, µs": decoding,
        "worker / fastavro": worker / decoding,
        "ClickHouse CPU a message, µs": drained.microseconds(drained.clickhouse_seconds),
        "Kafka CPU a message, µs": drained.microseconds(drained.kafka_seconds),
        "worker peak memory, MB": drained.worker_megabytes,
        "raw bytes a point": disk["raw_records"] / drained.points,
    }


def _fastavro_microseconds(readings: int) -> float:
    seconds, count = 0.0, 0
    for batch in fleet_backlog(min(readings, _DECODED_SAMPLE)):
        bodies = [value[len(wire.HEADER) :] for value in wire.encode_batch(batch).to_pylist()]
        started = time.process_time()
        for body in bodies:
            fastavro.schemaless_reader(io.BytesIO(body), wire.PARSED_SCHEMA)
        seconds, count = seconds + time.process_time() - started, count + len(bodies)
    return 1e6 * seconds / count
