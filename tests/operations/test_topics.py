"""New topics on a Kafka cluster that grows from one broker to four."""

from contextlib import ExitStack

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from pipeline.broker.topics import Topics
from pipeline.local.kafka import KafkaServer
from pipeline.local.ports import free_port
from pipeline.settings import Settings
from tests.support.deployment import eventually


def broker_beside(first, number, folder):
    """A broker in the cluster of `first`, whose controller it uses."""
    known = dict(line.split("=", 1) for line in (first.folder / "server.properties").read_text().splitlines())
    (cluster_id,) = (
        line for line in (first.folder / "data/meta.properties").read_text().split() if "cluster.id" in line
    )
    (folder / "data").mkdir(parents=True)
    (folder / "data/meta.properties").write_text(f"version=1\nnode.id={number}\n{cluster_id}\n")
    port = free_port()
    properties = {
        "process.roles": "broker",
        "node.id": number,
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.quorum.voters": known["controller.quorum.voters"],
    }
    return KafkaServer(folder, port, properties=properties)


def replication(admin, namespace):
    """Each distinct pair of a partition's replica count and its topic's min.insync.replicas."""

    def listed():
        topics = admin.list_topics(timeout=30).topics
        ours = [topic for name, topic in topics.items() if name.startswith(f"{namespace}.")]
        return ours if len(ours) == 3 else None

    found = set()
    for topic in eventually(listed):
        resource = ConfigResource("topic", topic.topic)
        eventually(lambda resource=resource: not admin.describe_configs([resource])[resource].exception())
        in_sync = admin.describe_configs([resource])[resource].result()["min.insync.replicas"].value
        found |= {(len(partition.replicas), int(in_sync)) for partition in topic.partitions.values()}
    return found


@pytest.mark.engines
def test_new_topics_get_up_to_three_replicas(tmp_path, caplog):
    with ExitStack() as running:

        def start(server):
            running.callback(server.kill)
            server.restart()
            return server

        first = start(KafkaServer(tmp_path / "1"))
        admin = AdminClient({"bootstrap.servers": first.bootstrap})
        for brokers, expected in {1: (1, 1), 2: (2, 1), 3: (3, 2), 4: (3, 2)}.items():
            if brokers > 1:
                start(broker_beside(first, brokers, tmp_path / str(brokers)))
            eventually(lambda brokers=brokers: len(admin.list_topics(timeout=30).brokers) == brokers)
            Topics(Settings(kafka=first.bootstrap, namespace=f"on{brokers}")).create_missing(2)
            assert replication(admin, f"on{brokers}") == {expected}

        assert "replicas" not in caplog.text
        Topics(Settings(kafka=first.bootstrap, namespace="on1")).create_missing(2)
        assert "on1.control has fewer than 3 replicas" in caplog.text
