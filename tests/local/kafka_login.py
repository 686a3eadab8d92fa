"""Whether a Kafka listener on this machine keeps out a client that lacks its password."""

import socket
import struct
from contextlib import suppress

from confluent_kafka import KafkaError, Producer

from tests.support.deployment import eventually

# DescribeAcls, version 1, for any resource. Brokers and controllers both serve it.
_REQUEST = struct.pack(">hhih", 29, 1, 1, -1) + struct.pack(">bhbhhbb", 1, -1, 1, -1, -1, 1, 1)


def answers_without_a_login(port):
    with socket.create_connection(("127.0.0.1", port), 30) as connection, suppress(ConnectionResetError):
        connection.sendall(struct.pack(">i", len(_REQUEST)) + _REQUEST)
        return bool(connection.recv(4))
    return False


def asks_for_the_password(port):
    if answers_without_a_login(port):
        return False
    errors = []
    client = Producer(
        {
            "bootstrap.servers": f"127.0.0.1:{port}",
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "tidemark",
            "sasl.password": "wrong",
            "error_cb": errors.append,
            "log_level": 0,
        }
    )
    eventually(lambda: client.poll(0.1) and errors)
    return errors[0].code() == KafkaError._AUTHENTICATION and "Invalid username or pass" in errors[0].str()
