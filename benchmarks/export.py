"""Export's rate and memory, and what other writers' schemas cost a worker."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import confluent_kafka
import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro

from benchmarks.harness import (
    Figures,
    cpu_seconds,
    peak_megabytes,
    publish,
    settle,
    wait_for_messages,
)
from benchmarks.traffic import DEVICES, among_orgs, fleet_backlog
from pipeline.broker.config import producer_config
from pipeline.control.events import CreateOrg, Org
from pipeline.messages.avro import wire
from pipeline.messages.homes import kafka_keys
from tests.support.deployment import Deployment
from tests.writers.registry import RegistryServer

READINGS = 1_000_000
"""In each of two backlogs: one of plain version 1, and one of mixed writers."""

_FIRMWARE = {"name": "firmware", "type": ["null", "string"]}
_WRITERS = [
    wire.SCHEMA,
    wire.SCHEMA | {"fields": [_FIRMWARE, *wire.SCHEMA["fields"]]},
    wire.SCHEMA | {"fields": wire.SCHEMA["fields"][-2::-1]},  # Reversed, and without metadata.
]


def run(deployment: Deployment, scale: float) -> Figures:
    readings, devices = (max(round(size * scale), 10) for size in (READINGS, DEVICES))
    figures = {}
    with RegistryServer() as registry:
        for schema in _WRITERS:
            registry.add(schema)
        for name, send, org in (("plain", publish, "default"), ("mixed", _publish_mixed, "mixed")):
            if org != "default":
                deployment.control.submit(CreateOrg(Org(org)))
            batches = among_orgs(fleet_backlog(readings, devices), [org])
            sent = send(deployment, batches)
            worker = deployment.start_worker(schema_registry=registry.url)
            before = cpu_seconds(worker.process.pid)
            wait_for_messages(sent, worker)
            figures[f"{name}_worker_microseconds"] = 1e6 * (cpu_seconds(worker.process.pid) - before) / sent
            if worker.metric("tidemark_dead_letters_total"):
                raise RuntimeError(f"some {name} messages were refused")
            worker.stop()
    settle(deployment)

    (usage,) = deployment.rows("SELECT sum(data_points) AS points FROM usage WHERE org = 'default'")
    for kind in ("csv", "jsonl", "parquet"):
        api = deployment.start_api()  # A fresh one, so that its peak is this format's.
        seconds, megabytes = _export(deployment, api.url, kind)
        figures[f"{kind}_points_per_second"] = usage["points"] / seconds
        figures[f"{kind}_command_peak_megabytes"] = megabytes
        figures[f"{kind}_api_peak_megabytes"] = peak_megabytes(api.process.pid)
        api.stop()
    return figures


def _export(deployment: Deployment, url: str, kind: str) -> tuple[float, float]:
    """The command's seconds, from its start to its exit, and its peak megabytes."""
    path = deployment.folder / f"export.{kind}"
    started, megabytes = time.monotonic(), 0.0
    command = [sys.executable, "-m", "pipeline", "export", str(path)]
    with subprocess.Popen(command, env=deployment.environment(url=url)) as process:
        while process.poll() is None:
            with suppress(KeyError, OSError):  # It has just exited.
                megabytes = peak_megabytes(process.pid)
            time.sleep(0.02)
    seconds = time.monotonic() - started
    path.unlink()  # Fails if the export did.
    return seconds, megabytes


def _publish_mixed(deployment: Deployment, batches: Iterator[pa.RecordBatch]) -> int:
    """Plain version 1 and the three registered writers take turns, message by message."""
    producer, sent = confluent_kafka.Producer(producer_config(deployment.settings, 60)), 0
    topic = deployment.topic()
    for batch in filter(len, batches):
        forms = [wire.encode_batch(batch), *(_framed(batch, at) for at in range(len(_WRITERS)))]
        values = [form.to_pylist() for form in forms]
        for row, key in enumerate(kafka_keys(batch["org"], batch["device"]).to_pylist()):
            producer.produce(topic, values[row % len(values)][row], key)
        producer.flush()
        sent += len(batch)
    return sent


def _framed(batch: pa.RecordBatch, writer: int) -> pa.Array:
    schema = _WRITERS[writer]
    batch = batch.append_column("firmware", pa.repeat("1.4.2", len(batch)))
    columns = batch.select([field["name"] for field in schema["fields"]])
    (bodies,) = pyruhvro.serialize_record_batch(columns, json.dumps(schema), 1)
    return pc.binary_join_element_wise(b"\x00" + (writer + 1).to_bytes(4), bodies, b"")
