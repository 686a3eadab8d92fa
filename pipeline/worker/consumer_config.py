"""aiokafka's settings, from Tidemark's."""

import ssl
from typing import Any

from pipeline.broker.topics import group_id
from pipeline.clock import DAY_MS
from pipeline.settings import Settings, required

# A request that waits on quiet partitions holds up the busy ones, so it waits long only while all are quiet.
FETCH_WAIT_MS, IDLE_FETCH_WAIT_MS = 100, 500


def consumer_arguments(settings: Settings) -> dict[str, Any]:
    session_ms = settings.session_seconds * 1000
    arguments: dict[str, Any] = {
        "bootstrap_servers": required(settings.kafka, "kafka").split(","),
        "client_id": "tidemark",
        "group_id": group_id(settings),
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
        "session_timeout_ms": session_ms,
        "rebalance_timeout_ms": session_ms,
        "heartbeat_interval_ms": session_ms // 10,
        "request_timeout_ms": session_ms + 10_000,
        "max_poll_interval_ms": 7 * DAY_MS,  # A worker that waits for ClickHouse does not poll.
        "metadata_max_age_ms": 5000,  # How soon added partitions are noticed.
        "fetch_max_wait_ms": FETCH_WAIT_MS,
        # A backlog's batch then has many readings of few devices, which fold into fewer rollup rows.
        "max_partition_fetch_bytes": 4 << 20,
        "fetch_max_bytes": 8 << 20,
        "security_protocol": settings.kafka_security_protocol,
    }
    if settings.kafka_security_protocol.endswith("SSL"):
        arguments["ssl_context"] = context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    if settings.kafka_security_protocol.startswith("SASL"):
        arguments["sasl_mechanism"] = settings.kafka_sasl_mechanism
        arguments["sasl_plain_username"] = settings.kafka_username
        arguments["sasl_plain_password"] = required(
            settings.kafka_password, "kafka_password"
        ).get_secret_value()
    return arguments
