"""The topics that schemas/topics.yaml describes: creating them, and asking about them."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import yaml
from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from pipeline.broker.config import TIMEOUT_SECONDS, client_config
from pipeline.errors import Denied, Refused, Unavailable
from pipeline.resources import SCHEMAS
from pipeline.settings import Settings

log = logging.getLogger(__name__)

MESSAGES, DEAD_LETTERS, CONTROL = "messages", "dead-letters", "control"

_REPLICAS = 3
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)


def topic_name(settings: Settings, topic: str) -> str:
    return f"{settings.namespace}.{topic}"


def group_id(settings: Settings) -> str:
    return f"{settings.namespace}.workers"


class TopicInfo(NamedTuple):
    id: str
    """Kafka gives a topic a new one each time that it is created."""
    partitions: int


class Topics:
    """Every call may block for `TIMEOUT_SECONDS`, and then raises `Unavailable`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection_error = ""
        self._client = self._connect()

    def create_missing(self, partitions: int) -> None:
        """New topics get three replicas, or one on each broker if there are fewer."""
        described: dict[str, Any] = yaml.safe_load((SCHEMAS / "topics.yaml").read_text())
        with self._admin() as admin:
            cluster = admin.list_topics(timeout=TIMEOUT_SECONDS)
            replicas = min(_REPLICAS, len(cluster.brokers))
            # With two replicas or more, writes go on while one broker is down.
            in_sync = {"min.insync.replicas": max(replicas - 1, 1)}
            missing = []
            for topic, entry in described.items():
                name, count = self._name(topic), entry.get("partitions", partitions)
                if name not in cluster.topics:
                    missing.append(NewTopic(name, count, replicas, config=entry["config"] | in_sync))
                elif any(len(each.replicas) < replicas for each in cluster.topics[name].partitions.values()):
                    log.warning(
                        "topic %s has fewer than %d replicas: add some with kafka-reassign-partitions.sh",
                        *(name, replicas),
                    )
            if not missing:
                return
            for created in admin.create_topics(missing, request_timeout=TIMEOUT_SECONDS).values():
                error = created.exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error

    def describe(self, topic: str) -> TopicInfo:
        name = self._name(topic)
        with self._admin() as admin:
            answers = admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT_SECONDS)
            description = answers[name].result()
        return TopicInfo(str(description.topic_id), len(description.partitions))

    def require_append_time(self, topic: str) -> None:
        """Raise `Refused` unless Kafka stamps this topic's messages with the time of their arrival."""
        resource = ConfigResource(ConfigResource.Type.TOPIC, self._name(topic))
        with self._admin() as admin:
            config = admin.describe_configs([resource], request_timeout=TIMEOUT_SECONDS)[resource].result()
        if config["message.timestamp.type"].value != "LogAppendTime":
            raise Refused(f"topic {self._name(topic)} needs message.timestamp.type=LogAppendTime")

    def has_workers(self) -> bool:
        """Whether the workers' group has members. One that was killed stays until its session ends."""
        with self._admin() as admin:
            listed = admin.list_consumer_groups(request_timeout=TIMEOUT_SECONDS).result()
        if listed.errors:
            raise Unavailable(f"Kafka cannot list its consumer groups: {listed.errors[0]}")
        return any(
            group.group_id == group_id(self._settings) and group.state.name not in ("EMPTY", "DEAD")
            for group in listed.valid
        )

    def first_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, dict.fromkeys(partitions, OffsetSpec.earliest()))

    def end_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, dict.fromkeys(partitions, OffsetSpec.latest()))

    def offsets_after(self, topic: str, arrivals_ms: Mapping[int, int]) -> dict[int, int]:
        """In each partition, the first offset that arrived after the given time, or -1."""
        specs = {partition: OffsetSpec.for_timestamp(ms + 1) for partition, ms in arrivals_ms.items()}
        return self._offsets(topic, specs)

    def _offsets(self, topic: str, specs: Mapping[int, OffsetSpec]) -> dict[int, int]:
        if not specs:
            return {}
        request = {TopicPartition(self._name(topic), partition): spec for partition, spec in specs.items()}
        with self._admin() as admin:
            answers = admin.list_offsets(request, request_timeout=TIMEOUT_SECONDS)
            return {place.partition: answer.result().offset for place, answer in answers.items()}

    def _name(self, topic: str) -> str:
        return topic_name(self._settings, topic)

    def _connect(self) -> AdminClient:
        return AdminClient(client_config(self._settings) | {"error_cb": self._note_connection_error})

    def _note_connection_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._connection_error = error.str() or ""

    @contextmanager
    def _admin(self) -> Iterator[AdminClient]:
        admin = self._client
        try:
            yield admin
        except KafkaException as failure:
            # A client keeps a partition's old leader for minutes, however often the broker objects.
            self._client = self._connect()
            error: KafkaError = failure.args[0]
            if error.code() in _DENIED:
                raise Denied(f"Kafka denies access: {error.str()}") from None
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise Unavailable(f"Kafka lacks a {self._name('*')} topic: run `tidemark migrate`") from None
            self._connection_error = ""
            admin.poll(0)  # Runs the callback that knows why a connection failed.
            cause = self._connection_error or error.str()
            raise Unavailable(f"Kafka at {self._settings.kafka} is unavailable: {cause}") from None
        admin.poll(0)
