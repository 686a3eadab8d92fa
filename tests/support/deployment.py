"""A Tidemark of one test's own: its topics and database on the shared servers, and real worker processes."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from confluent_kafka.admin import AdminClient
from prometheus_client.parser import text_string_to_metric_families

from pipeline import Producer
from pipeline.admin.setup import set_up
from pipeline.broker.config import client_config
from pipeline.broker.topics import CONTROL, DEAD_LETTERS, MESSAGES, Topics, topic_name
from pipeline.control.log import ControlLog
from pipeline.errors import Unavailable
from pipeline.local.ports import free_port
from pipeline.retrying import patiently
from pipeline.settings import Settings
from pipeline.store.checkpoints import load_checkpoints
from pipeline.store.clickhouse import Store
from pipeline.store.compaction import compact
from tests.support.forks import Fork, run_fork
from tests.support.system import plain_environment

_HTTP = httpx.Client(trust_env=False, timeout=30)
_COMMAND_SECONDS = 200


def eventually(condition, seconds=60, what=None):
    """Wait until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(0.05)
    return result


def kafka_settings(variables):
    """Kafka's address and login from an `env` file's variables, as keyword arguments for a `Deployment`."""
    return {
        name.removeprefix("TIDEMARK_").lower(): text for name, text in variables.items() if "KAFKA" in name
    }


class Service:
    """A worker or an API process."""

    def __init__(self, process, port, log):
        self.process, self.url, self._log = process, f"http://127.0.0.1:{port}", log

    @property
    def log(self):
        return self._log.read_text()

    def ready(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return _HTTP.get(f"{self.url}/readyz").is_success
        return False

    def metric(self, *names, **labels):
        """The sum of the samples that have one of these names, and these labels."""
        families = text_string_to_metric_families(_HTTP.get(f"{self.url}/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name in names]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)


class Deployment:
    """Keyword arguments are settings, for every process that it starts."""

    forks = False
    """Whether `tidemark` starts as a fork. It does in tests; benchmarks measure new interpreters."""

    def __init__(self, kafka_server, clickhouse_server, folder, **settings):
        name = f"t{uuid.uuid4().hex[:12]}"
        self.folder, self.services = folder, []
        self.variables = {
            "kafka": kafka_server.bootstrap,
            "clickhouse": clickhouse_server.url_for(name),
            "namespace": name,
            "api_key": f"admin-{uuid.uuid4().hex}",
            "partitions": 4,
            "batch_seconds": 0.05,
            **settings,
        }
        self.settings = Settings(**self.variables)
        set_up(self.settings)
        self.store, self.topics = Store(self.settings), Topics(self.settings)
        self.control = ControlLog(self.settings, self.store)
        self.admin = AdminClient(client_config(self.settings))

    def environment(self, **settings):
        return plain_environment() | {
            f"TIDEMARK_{name.upper()}": str(value) for name, value in (self.variables | settings).items()
        }

    def start(self, arguments, port, *, wait=True, **settings):
        """The arguments are Python's."""
        log = self.folder / f"{self.settings.namespace}-{len(self.services)}.log"
        environment = self.environment(**settings)
        with Path(os.devnull).open() as nothing, log.open("w") as output:
            if self.forks and arguments[:2] == ["-m", "pipeline"]:
                process = Fork(arguments[2:], environment, nothing, output, output)
            else:
                command = [sys.executable, *arguments]
                process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        self.services.append(service := Service(process, port, log))
        if wait:
            eventually(service.ready, what=f"{arguments} to be ready; see {log}")
        return service

    def start_worker(self, *, module="pipeline", wait=True, **settings):
        port = free_port()
        return self.start(["-m", module, "worker"], port, wait=wait, worker_port=port, **settings)

    def start_api(self, *, wait=True, **settings):
        """`run` reaches the first that was started."""
        port = free_port()
        service = self.start(["-m", "pipeline", "serve", "--port", str(port)], port, wait=wait, **settings)
        self.variables.setdefault("url", service.url)
        return service

    def run(self, *arguments, stdin=None, **settings):
        """Run the `tidemark` command."""
        arguments, environment = list(map(str, arguments)), self.environment(**settings)
        if self.forks:
            return run_fork(arguments, environment, stdin, _COMMAND_SECONDS)
        command = [sys.executable, "-m", "pipeline", *arguments]
        return subprocess.run(
            command, env=environment, input=stdin, capture_output=True, text=True, timeout=_COMMAND_SECONDS
        )

    def producer(self, org="default"):
        return Producer(org=org, settings=self.settings)

    def send(self, readings, org="default", **options):
        """Each reading is a device, a timestamp and values. Returns once they are committed."""
        with self.producer(org) as producer:
            for device, ts, values in readings:
                producer.send(device, values, ts, **options)
        self.drain()

    def compact(self, *, everything=True):
        """Now, where a worker would wait for minutes. It tries again if a worker's own compaction cuts in."""
        patiently(lambda: compact(self.store, everything=everything), 60)

    def topic(self, topic=MESSAGES):
        return topic_name(self.settings, topic)

    def rows(self, sql, **parameters):
        return self.store.rows(sql, parameters)

    def end_offsets(self):
        return self.topics.end_offsets(MESSAGES, range(self.topics.describe(MESSAGES).partitions))

    def drained(self, ends=None):
        """Whether all that is in Kafka is committed, or all before these offsets."""
        with suppress(Unavailable):
            topic_id, stored = self.topics.describe(MESSAGES).id, load_checkpoints(self.store)
            done = {at: point.settled.offset for at, point in stored.items() if point.topic_id == topic_id}
            if ends is None:
                return done == self.end_offsets()
            return all(done.get(at, -1) >= end for at, end in ends.items())
        return False

    def drain(self, seconds=90):
        """Wait until all that is in Kafka is committed, and all that it made workers forward."""
        eventually(self.drained, seconds, f"workers to catch up; their logs are in {self.folder}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self.services:
            service.stop(signal.SIGKILL)
        self.control.close()
        for deleted in self.admin.delete_topics(
            list(map(self.topic, (MESSAGES, DEAD_LETTERS, CONTROL)))
        ).values():
            deleted.result()
        self.store.execute(f"DROP DATABASE {self.store.database} SYNC")


def pytest_configure():
    Deployment.forks = True


@pytest.fixture
def deployment(kafka_server, clickhouse_server, tmp_path):
    """Migrated, with no worker yet."""
    with Deployment(kafka_server, clickhouse_server, tmp_path) as fresh:
        yield fresh


@pytest.fixture(scope="module")
def stack(kafka_server, clickhouse_server, tmp_path_factory):
    """With one worker, shared by a module's tests. They keep apart by organisation or device."""
    with Deployment(kafka_server, clickhouse_server, tmp_path_factory.mktemp("stack")) as shared:
        shared.worker = shared.start_worker()
        yield shared
