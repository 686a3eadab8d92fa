"""What happened between a backup and its restore, which only Kafka remembers."""

import pytest
from confluent_kafka.admin import NewPartitions

from pipeline.admin import restoring
from pipeline.broker.topics import CONTROL, MESSAGES
from pipeline.control.state import Homes
from pipeline.errors import Unavailable
from pipeline.settings import Settings
from tests.faults.load import ForwardingLedger
from tests.model.traffic import Traffic
from tests.support.api import client_of, device_path, new_key, ok
from tests.support.deployment import eventually


def back_up(deployment):
    done = deployment.run("backup", f"File('{deployment.store.database}')")
    assert done.returncode == 0, done.stderr


def restore(deployment):
    """Stops every process, and loses the database first."""
    for service in deployment.services:
        service.stop()
    eventually(lambda: not deployment.topics.has_workers())
    deployment.store.execute(f"DROP DATABASE {deployment.store.database} SYNC")
    done = deployment.run("restore", f"File('{deployment.store.database}')")
    assert done.returncode == 0, done.stderr
    return done.stdout


def lose_topic(deployment, topic):
    name = deployment.topic(topic)
    deployment.admin.delete_topics([name])[name].result()
    eventually(lambda: name not in deployment.admin.list_topics(timeout=30).topics)


class Growing:
    """A deployment that gains partitions, with traffic of which half is sent to the wrong one."""

    def __init__(self, deployment):
        self.deployment, self.traffic = deployment, Traffic(8, devices=24)
        deployment.partitions = lambda: deployment.topics.describe(MESSAGES).partitions
        self.ledger = ForwardingLedger(deployment)

    def send(self):
        for partitioner in "murmur2_random", "consistent_random":  # New ones, which know every partition.
            producer = self.ledger.new_producer(partitioner=partitioner)
            self.ledger.send(self.traffic.messages(75), producer=producer)

    def store(self):
        self.send()
        self.deployment.drain()

    def add_partitions(self, count):
        name = self.deployment.topic()
        self.deployment.admin.create_partitions([NewPartitions(name, count)])[name].result()
        eventually(lambda: self.deployment.partitions() == count)

    def spread(self):
        done = self.deployment.run("spread")
        assert f"{self.deployment.partitions()} home partitions" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("partition_counts", "workers_by_restore"),
    [([7], [1]), pytest.param([7, 9], [2, 1], marks=pytest.mark.faults)],
    ids=["once", "two spreads and two restores"],
)
def test_spreads_since_the_backup_lose_and_double_nothing(deployment, partition_counts, workers_by_restore):
    growing = Growing(deployment)
    deployment.start_worker()
    growing.store()
    back_up(deployment)
    for count in partition_counts:
        growing.store()
        growing.add_partitions(count)
        growing.store()
        growing.spread()
    growing.store()

    for workers in workers_by_restore:  # A second restore also finds what the first one left in Kafka.
        restore(deployment)
        for command in ["spread"], ["backup", "File('too-soon')"]:
            refused = deployment.run(*command)
            assert (refused.returncode, "after a restore" in refused.stderr) == (2, True), refused.stderr
        growing.send()
        for _ in range(workers):
            deployment.start_worker(wait=False)
        growing.ledger.check()
        assert deployment.control.sync().homes == Homes(partition_counts[-1])


def test_partitions_added_since_the_backup_double_nothing(deployment):
    growing = Growing(deployment)
    back_up(deployment)  # Before any worker has run, so it knows nothing of the first four either.
    growing.add_partitions(7)
    deployment.start_worker()
    growing.store()
    restore(deployment)
    growing.send()
    deployment.start_worker(wait=False)
    growing.ledger.check()


@pytest.mark.faults
def test_a_spread_of_a_topic_that_was_replaced_is_not_repeated(deployment):
    growing = Growing(deployment)
    back_up(deployment)
    growing.add_partitions(7)
    worker = deployment.start_worker()
    growing.store()
    growing.spread()
    worker.stop()
    lose_topic(deployment, MESSAGES)
    assert deployment.run("migrate").returncode == 0
    growing = Growing(deployment)
    growing.send()
    growing.send()
    restore(deployment)
    assert deployment.control.sync().homes == Homes(7)
    deployment.start_worker(wait=False)
    growing.ledger.check()


def test_access_that_was_taken_away_since_the_backup_stays_away(deployment):
    admin_key, paths = deployment.variables["api_key"], {}
    with client_of(deployment.start_api(), admin_key) as api:
        kept, revoked = new_key(api, "default", "read"), new_key(api, "default", "manage")
        tokens = {}
        for device in ("kept", "revoked", "replaced", "deleted"):
            paths[device] = device_path("default", device)
            tokens[device] = ok(api.post(f"{paths[device]}/token", json={}))["token"]
        back_up(deployment)
        ids = {key["scope"]: key["id"] for key in ok(api.get("/orgs/default/api-keys"))["api_keys"]}
        ok(api.delete(f"/orgs/default/api-keys/{ids['manage']}"))
        ok(api.delete(f"{paths['revoked']}/token"))
        ok(api.post(f"{paths['replaced']}/token", json={}))
        ok(api.delete(paths["deleted"]))

    assert "later changes are missing" not in restore(deployment)
    # From here on the store alone must know.
    lose_topic(deployment, CONTROL)
    assert deployment.run("migrate").returncode == 0
    server = deployment.start_api()
    with client_of(server) as anyone, client_of(server, admin_key) as api:
        asked = [anyone.get("/me", headers={"Authorization": f"Bearer {key}"}) for key in (kept, revoked)]
        assert [answer.status_code for answer in asked] == [200, 401]
        sent = {name: anyone.post(f"/{token}/telemetry", json={"a": 1}) for name, token in tokens.items()}
        assert [name for name, answer in sent.items() if answer.status_code != 401] == ["kept"]
        assert [key["id"] for key in ok(api.get("/orgs/default/api-keys"))["api_keys"]] == [ids["read"]]


def test_a_restore_says_when_kafka_cannot_tell_what_was_revoked(deployment):
    back_up(deployment)
    lose_topic(deployment, CONTROL)
    assert "repeat every revocation" in restore(deployment)
    assert deployment.control.sync().homes == Homes(4)  # Workers need not wait for the backup's hold to end.


def test_a_restore_that_cannot_be_finished_leaves_no_store(deployment, monkeypatch):
    def outage(_):
        raise Unavailable("Kafka is away")

    back_up(deployment)
    name = deployment.store.database
    elsewhere = Settings(
        **deployment.variables | {"clickhouse": f"{deployment.variables['clickhouse']}_copy"}
    )
    monkeypatch.setattr(restoring, "set_up", outage)
    with pytest.raises(Unavailable, match="Kafka is away"):
        restoring.restore(elsewhere, f"File('{name}')", name)
    assert deployment.rows(f"SHOW DATABASES LIKE '{name}%'") == [{"name": name}]
