"""librdkafka's settings, from Tidemark's."""

import logging
from typing import Any

from pipeline.settings import Settings, required

TIMEOUT_SECONDS = 10.0
"""How long a request may wait before Kafka counts as unavailable."""

MAX_VALUE_BYTES = (2 << 20) - (128 << 10)
"""The largest value that fits the topics' 2 MiB, with its headers."""


def client_config(settings: Settings) -> dict[str, Any]:
    config: dict[str, Any] = {
        "bootstrap.servers": required(settings.kafka, "kafka"),
        "client.id": "tidemark",
        "security.protocol": settings.kafka_security_protocol,
        "ssl.ca.location": settings.kafka_ca_file and str(settings.kafka_ca_file),
        "ssl.certificate.location": settings.kafka_cert_file and str(settings.kafka_cert_file),
        "ssl.key.location": settings.kafka_key_file and str(settings.kafka_key_file),
        "reconnect.backoff.max.ms": 1000,
        "socket.nagle.disable": True,
        "enable.metrics.push": False,
        "logger": logging.getLogger("librdkafka"),
    }
    if settings.kafka_security_protocol.startswith("SASL"):
        config["sasl.mechanism"] = settings.kafka_sasl_mechanism
        config["sasl.username"] = required(settings.kafka_username, "kafka_username")
        config["sasl.password"] = required(settings.kafka_password, "kafka_password").get_secret_value()
    return {name: value for name, value in config.items() if value is not None}


def producer_config(settings: Settings, timeout_seconds: float) -> dict[str, Any]:
    return client_config(settings) | {
        "enable.idempotence": True,
        "acks": "all",
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        "message.max.bytes": 2 << 20,
        "message.timeout.ms": round(timeout_seconds * 1000),
        "allow.auto.create.topics": False,
    }
