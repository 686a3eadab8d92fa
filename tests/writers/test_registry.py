"""Registry framing, through confluent-kafka's client."""

import base64
import json
import threading

import confluent_kafka
import httpx
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from pipeline.broker.config import producer_config
from pipeline.broker.registry import UNKNOWN_FOR_SECONDS, Registry
from pipeline.clock import now_ms
from pipeline.errors import Refused, Unavailable
from pipeline.messages.avro import wire
from pipeline.messages.avro.decode import decode
from tests.support.deployment import eventually
from tests.writers.registry import RegistryServer
from tests.writers.schemas import framed, header, map_of, message, record_type, variant


@pytest.fixture
def server():
    with RegistryServer() as running:
        yield running


def writers_of(url):
    return Registry(url, threading.Event()).writer


def details(values, writers):
    return [refusal.detail for refusal in decode(pa.array(values), writers)[1]]


def test_a_schema_is_fetched_once_and_an_unknown_id_again(server, monkeypatch):
    monkeypatch.setattr("pipeline.broker.registry.monotonic", lambda: 0)
    writers = writers_of(server.url)
    values = [framed(schema_id, variant(), message()) for schema_id in (1, 2, 3)] * 50
    server.add(variant())
    server.add(variant({"org": None}))
    assert len(details(values, writers)) == 100
    server.add(variant())
    assert len(details(values, writers)) == 100
    assert len(server.requests) == 3
    monkeypatch.setattr("pipeline.broker.registry.monotonic", lambda: UNKNOWN_FOR_SECONDS)
    assert len(details(values, writers)) == 50
    assert [path[-1] for path, _ in server.requests] == ["1", "2", "3", "3"]


def test_a_schema_may_name_types_of_other_subjects(server):
    point = record_type("geo.Point", lat="double")
    server.add(point, "point")
    to_point = {"name": "geo.Point", "subject": "point", "version": 1}
    server.add(record_type("geo.Area", corner="geo.Point"), "area", references=[to_point])
    references = [{"name": "geo.Area", "subject": "area", "version": 1}, to_point]
    schema_id = server.add(variant({"area": "geo.Area", "at": "geo.Point"}), references=references)
    value = framed(schema_id, variant(), message()) + bytes(16)
    messages, refused = decode(pa.array([value]), writers_of(server.url))
    assert (messages["device"].to_pylist(), refused) == (["pump"], [])


def test_each_kind_of_unreadable_id_is_named(server):
    server.add('syntax = "proto3";', schemaType="PROTOBUF")
    server.add(variant(record={"ts": "string"}))
    server.add(variant(), references=[{"name": "X", "subject": "gone", "version": 1}])
    server.add(variant({"x": "X"}), "loop", references=[{"name": "X", "subject": "loop", "version": 1}])
    found = details([*map(header, range(1, 6)), header(2**32 - 1)], writers_of(server.url))
    assert found.pop(3).startswith("schema 4 cannot be read: it is not a valid Avro schema")
    assert found == [
        "schema 1 cannot be read: it is PROTOBUF, not Avro",
        "schema 2 cannot be read: field `records.ts` is string, which cannot be read as long",
        "the Schema Registry lacks a schema that schema 3 refers to",
        "the Schema Registry has no schema with the id 5",
        "the Schema Registry has no schema with the id -1",
    ]


@pytest.mark.parametrize(
    "trouble",
    [
        (500, '{"error_code": 50001, "message": "Error in the backend data store"}'),
        (401, '{"error_code": 401, "message": "Unauthorized"}'),
        (404, "<html>A proxy's page</html>"),
        (200, "<html>A login page</html>"),
        (200, ""),
        (200, "{}"),
    ],
)
def test_any_answer_but_the_registrys_own_refusal_is_an_outage(server, trouble):
    writers, value = writers_of(server.url), framed(server.add(variant()), variant(), message())
    server.trouble = trouble
    with pytest.raises(Unavailable, match="the Schema Registry at"):
        decode(pa.array([value]), writers)
    server.trouble = None
    assert details([value], writers) == []


def test_the_password_is_sent_and_never_shown():
    with RegistryServer() as server:
        writers = writers_of(server.url.replace("//", "//ada:s%40cret@"))
        writers(server.add(variant()))
    assert server.requests[0][1] == "Basic " + base64.b64encode(b"ada:s@cret").decode()
    with pytest.raises(Unavailable, match=f"at {server.url} is unavailable"):
        writers(2)


@pytest.mark.parametrize("url", ["registry:8081", "http://", "http://127.0.0.1:port"])
def test_a_wrong_url_is_refused(url):
    with pytest.raises(Refused, match="TIDEMARK_SCHEMA_REGISTRY must look like"):
        writers_of(url)


def publish(deployment, *values):
    producer = confluent_kafka.Producer(producer_config(deployment.settings, 30))
    for value in values:
        producer.produce(deployment.topic(), value, b"default/pump")
    assert producer.flush(30) == 0


def test_a_worker_waits_out_an_outage_and_keeps_the_order_of_mixed_writers(deployment, server):
    start = now_ms() - 60_000

    def reading(ts, flow):
        return message(record={"ts": start + ts, "numbers": {"flow": flow}}, firmware="1.2")

    def flows():
        return [row["value"] for row in deployment.rows("SELECT value FROM readings ORDER BY value")]

    def waiting():
        answer = httpx.get(f"{worker.url}/readyz")
        return answer.status_code == 503 and "Schema Registry" in answer.text

    schema = variant({"firmware": "string", "metadata": None}, {"numbers": map_of("int"), "json": None})
    serializer = AvroSerializer(SchemaRegistryClient({"url": server.url}), json.dumps(schema))
    context = SerializationContext(deployment.topic(), MessageField.VALUE)
    values = [serializer(reading(0, 1), context), header(99), serializer(reading(1, 2), context)]
    server.trouble = (503, "")
    worker = deployment.start_worker(schema_registry=server.url)
    publish(deployment, *values, wire.encode(reading(1, 3)))
    eventually(waiting)
    eventually(lambda: worker.log.count("waiting: the Schema Registry") > 1)
    assert (flows(), deployment.rows("SELECT * FROM dead_letters")) == ([], [])

    server.trouble = None
    deployment.drain()
    eventually(worker.ready)
    assert flows() == [1, 3]  # The last of the two to arrive.
    assert deployment.rows("SELECT number FROM latest") == [{"number": 2}]  # The first of the two to arrive.
    assert deployment.rows("SELECT reason, detail FROM dead_letters") == [
        {"reason": "undecodable", "detail": "the Schema Registry has no schema with the id 99"}
    ]

    server.trouble = (503, "")
    publish(deployment, serializer(reading(2, 4), context))
    deployment.drain()
    assert flows() == [1, 3, 4]
    publish(deployment, header(100))
    eventually(waiting)
    assert worker.stop() == 0
