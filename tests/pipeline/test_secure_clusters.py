"""Someone's own clusters: Kafka with TLS, a client certificate and SASL, and ClickHouse behind TLS."""

import asyncio
import os
import ssl
import threading
from types import SimpleNamespace

import pyarrow as pa
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from pipeline.errors import Unavailable
from pipeline.local.kafka import KafkaServer
from pipeline.local.ports import free_port
from tests.support.deployment import Deployment

PASSWORD = "kafka-secret"
UNREADABLE_TLS_RECORD = b"\x17\x03\x03\x00\x20" + bytes(32)


def pem_of(leaf):
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form) + leaf.cert_chain_pems[0].bytes()


@pytest.fixture
def files(tmp_path):
    authority = trustme.CA()
    contents = {
        "ca": authority.cert_pem.bytes(),
        "server": pem_of(authority.issue_cert("127.0.0.1")),
        "client": pem_of(authority.issue_cert("tidemark")),
    }
    for name, content in contents.items():
        (tmp_path / f"{name}.pem").write_bytes(content)
    return SimpleNamespace(**{name: tmp_path / f"{name}.pem" for name in contents})


@pytest.fixture
def secure_kafka(tmp_path, files):
    port = free_port()
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_tidemark="{PASSWORD}";'
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": files.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": files.ca,
    }
    with KafkaServer(tmp_path / "kafka", properties=properties, listeners={"SASL_SSL": port}):
        yield SimpleNamespace(bootstrap=f"127.0.0.1:{port}")


@pytest.fixture
def secure_clickhouse(clickhouse_server, files):
    garbling = threading.Event()

    async def pipe(reader, writer, *, answers=False):
        while chunk := await reader.read(1 << 16):
            if answers and garbling.is_set():
                garbling.clear()
                os.write(writer.get_extra_info("socket").fileno(), UNREADABLE_TLS_RECORD)
            writer.write(chunk)
        writer.close()

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", clickhouse_server.port)
        await asyncio.gather(
            pipe(reader, requests), pipe(answers, writer, answers=True), return_exceptions=True
        )

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(files.server)
    loop, port = asyncio.new_event_loop(), free_port()
    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", port, ssl=context))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    url = f"https://{clickhouse_server.user}:{clickhouse_server.password}@127.0.0.1:{port}"
    yield SimpleNamespace(url_for=lambda database: f"{url}/{database}", garble_an_answer=garbling.set)
    loop.call_soon_threadsafe(server.close)


def test_readings_travel_over_tls_and_sasl_and_wrong_credentials_are_named(
    secure_kafka, secure_clickhouse, files, tmp_path
):
    settings = {
        "kafka_security_protocol": "SASL_SSL",
        "kafka_username": "tidemark",
        "kafka_password": PASSWORD,
        "kafka_ca_file": files.ca,
        "kafka_cert_file": files.client,
        "kafka_key_file": files.client,
        "clickhouse_ca_file": files.ca,
    }
    with Deployment(secure_kafka, secure_clickhouse, tmp_path, **settings) as deployment:
        worker = deployment.start_worker()
        with deployment.producer() as producer:
            producer.send("d", {"v": 7})
        deployment.drain()
        assert deployment.rows("SELECT value FROM readings") == [{"value": 7}]
        assert PASSWORD not in worker.log

        wrong_url = deployment.variables["clickhouse"].replace("@", "x@")
        for setting, cause in [
            ({"kafka_password": "wrong"}, "Invalid username or password"),
            ({"clickhouse_ca_file": ""}, "CERTIFICATE_VERIFY_FAILED"),
            ({"clickhouse": wrong_url}, "denies access"),
        ]:
            failed = deployment.run("migrate", **setting)
            assert (failed.returncode > 0, failed.stderr.count("\n"), cause in failed.stderr) == (
                True,
                1,
                True,
            ), failed.stderr


@pytest.mark.parametrize(
    "write",
    [
        lambda store: store.execute("INSERT INTO once SELECT 7"),
        lambda store: store.insert("INSERT INTO once", pa.table({"n": [7]})),
    ],
    ids=["a statement", "rows"],
)
def test_a_write_is_not_sent_again_after_a_tls_error(kafka_server, secure_clickhouse, files, tmp_path, write):
    with Deployment(kafka_server, secure_clickhouse, tmp_path, clickhouse_ca_file=files.ca) as deployment:
        deployment.store.execute("CREATE TABLE once (n Int64) ENGINE = Memory")
        secure_clickhouse.garble_an_answer()
        with pytest.raises(Unavailable, match="SSL"):
            write(deployment.store)
        assert deployment.rows("SELECT n FROM once") == [{"n": 7}]
