import uuid

import psutil
import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from pipeline.errors import Refused, Unavailable
from pipeline.local.kafka import KafkaServer
from pipeline.local.ports import free_port
from tests.local.kafka_login import asks_for_the_password


def login(port, user, password):
    return {
        "bootstrap.servers": f"127.0.0.1:{port}",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": user,
        "sasl.password": password,
    }


def listening_ports(server):
    sockets = psutil.Process(server.pid).net_connections()
    return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]


def new_topic(client):
    name, admin = uuid.uuid4().hex, AdminClient(client)
    admin.create_topics([NewTopic(name, 1)])[name].result(30)
    return name


def send(client, topic, value):
    producer = Producer({**client, "enable.idempotence": True})
    producer.produce(topic, value)
    assert producer.flush(30) == 0


def read(client, topic, count):
    """Read as a group, and commit."""
    consumer = Consumer(
        {**client, "group.id": topic, "auto.offset.reset": "earliest", "session.timeout.ms": 4000}
    )
    try:
        consumer.subscribe([topic])
        values = [message.value() for message in consumer.consume(count, 30)]
        consumer.commit(asynchronous=False)
        return values
    finally:
        consumer.close()


def test_every_codec(kafka_server):
    client, codecs = {"bootstrap.servers": kafka_server.bootstrap}, ["gzip", "snappy", "lz4", "zstd"]
    topic = new_topic(client)
    for codec in codecs:
        send({**client, "compression.type": codec}, topic, codec * 1000)
    assert read(client, topic, 4) == [codec.encode() * 1000 for codec in codecs]


def test_aborted_transaction_is_not_read(kafka_server):
    client = {"bootstrap.servers": kafka_server.bootstrap}
    topic = new_topic(client)
    producer = Producer({**client, "transactional.id": topic})
    producer.init_transactions(30)
    for value, end in (b"aborted", producer.abort_transaction), (b"kept", producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(30)
        end(30)
    assert read(client, topic, 1) == [b"kept"]


def test_topics_are_not_created_by_use(kafka_server):
    producer = Producer({"bootstrap.servers": kafka_server.bootstrap})
    assert producer.list_topics("missing", 30).topics["missing"].error.name() == "UNKNOWN_TOPIC_OR_PART"


def test_listens_on_loopback_only(kafka_server, clickhouse_server):
    for server in kafka_server, clickhouse_server:
        sockets = psutil.Process(server.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.faults
def test_messages_and_offsets_survive_kill_behind_an_extra_listener(tmp_path):
    port = free_port()
    users = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ada="secret";'
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": users,
    }
    client = login(port, "ada", "secret")
    with KafkaServer(tmp_path / "a ı", listeners={"SASL_PLAINTEXT": port}, properties=properties) as server:
        topic = new_topic(client)
        send(client, topic, b"read")
        assert read(client, topic, 1) == [b"read"]
        send(client, topic, b"unread")
        server.kill()
        server.restart()
        send(client, topic, b"new")
        assert read(client, topic, 2) == [b"unread", b"new"]


def test_a_folder_that_had_no_password_opens_with_one(tmp_path):
    with KafkaServer(tmp_path) as server:
        client = {"bootstrap.servers": server.bootstrap}
        topic = new_topic(client)
        send(client, topic, b"before")
        assert [asks_for_the_password(port) for port in listening_ports(server)] == [False, False]
    (tmp_path / "server.properties").chmod(0o644)
    with KafkaServer(tmp_path, password="secret") as server:
        assert [asks_for_the_password(port) for port in listening_ports(server)] == [True, True]
        assert read(login(server.port, "tidemark", "secret"), topic, 1) == [b"before"]
    assert not (tmp_path / "server.properties").stat().st_mode & 0o077


def test_failure_to_start_names_its_cause(kafka_server, tmp_path):
    with pytest.raises(Refused, match=f"port {kafka_server.port}"):
        KafkaServer(tmp_path, kafka_server.port).start()
    with pytest.raises(Unavailable, match=r"num\.io\.threads"):
        KafkaServer(tmp_path, properties={"num.io.threads": "many"}).restart()
