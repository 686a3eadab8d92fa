"""Send to a deployment, note what Kafka acknowledged, and hold the deployment to that."""

import copy
import io
import json
from pathlib import Path
from typing import NamedTuple

import confluent_kafka
import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from pipeline.broker.config import client_config
from pipeline.control import events
from tests.model import views
from tests.model.store import Arrival, Model, Org

_SCHEMA = fastavro.parse_schema(
    json.loads((Path(__file__).parents[2] / "schemas/avro/device_message.v1.avsc").read_text())
)
_HEADER = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(_SCHEMA), "CRC-64-AVRO"))


class Entry(NamedTuple):
    message: dict | bytes
    arrival: Arrival


def encoded(message):
    if isinstance(message, bytes):
        return message
    body = io.BytesIO()
    fastavro.schemaless_writer(body, _SCHEMA, message)
    return _HEADER + body.getvalue()


def key_of(message):
    return None if isinstance(message, bytes) else f"{message['org']}/{message['device']}"


class Ledger:
    """`plans` gives each organisation's plan, as `traffic.PLANS` does. They are created here."""

    def __init__(self, deployment, plans=None):
        self.deployment = deployment
        self.entries, self.failures = [], []
        self.orgs = {"default": Org()}
        self.producer = self.new_producer()
        for name, plan in (plans or {}).items():
            deployment.control.submit(events.CreateOrg(events.Org(name)))
            deployment.control.submit(events.ChangePlan(name, **plan))
            self.orgs[name] = Org(**plan)

    def new_producer(self, **config):
        """It never gives up on a message, so none is in Kafka without being in the ledger."""
        return confluent_kafka.Producer(
            client_config(self.deployment.settings)
            | {
                "enable.idempotence": True,
                "partitioner": "murmur2_random",
                "message.timeout.ms": 0,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
            | {name.replace("_", "."): value for name, value in config.items()}
        )

    def send(self, messages, *, producer=None, key=key_of, flush=True):
        producer = self.producer if producer is None else producer
        for message in messages:

            def note(error, report, message=message):
                if error:
                    self.failures.append(error)
                else:
                    arrival = Arrival(report.timestamp()[1], report.partition(), report.offset())
                    self.entries.append(Entry(message, arrival))

            producer.produce(self.deployment.topic(), encoded(message), key(message), on_delivery=note)
        producer.poll(0)
        if flush:
            assert producer.flush(120) == 0
            assert not self.failures

    def save_flow(self, org, name, flow):
        """`flow` has a `source` and `steps`, as `writing.random_flow` gives. None deletes it."""
        (fact,) = self.deployment.control.submit(events.SaveFlow(org, name, flow.source if flow else ""))
        self.orgs[org].flows[name].append((fact.at_ms, flow and flow.steps))

    def set_profile(self, org, device, profile):
        for fact in self.deployment.control.submit(events.SetProfile(org, device, profile)):
            self.orgs[org].profiles[device].append((fact.at_ms, profile))

    def in_arrival_order(self):
        return sorted(self.entries, key=lambda entry: entry.arrival)

    def model(self):
        model = Model(copy.deepcopy(self.orgs))
        for name, org in model.orgs.items():
            keys = self.deployment.rows("SELECT key FROM keys WHERE org = {org:String}", org=name)
            org.winners = {row["key"] for row in keys} if len(keys) >= org.max_keys else None
        for entry in self.in_arrival_order():
            model.take(*entry)
        return model

    def check(self, seconds=180):
        """Wait for the workers, and assert that every view is as the model says. Returns the model."""
        self.send([])
        self.deployment.drain(seconds)
        model = self.model()
        found = views.differences(model, self.deployment.store, self.deployment.settings)
        assert not found, views.described(found)
        return model

    def check_through_compaction(self):
        """As `check`: now, once closed hours have left the head, and once everything has."""
        for everything in (False, True):
            self.check()
            self.deployment.compact(everything=everything)
        return self.check()
