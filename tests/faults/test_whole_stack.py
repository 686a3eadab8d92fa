"""kill -9 of `tidemark up` itself, which takes Kafka, ClickHouse and the workers with it."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from pipeline.errors import Refused
from pipeline.local.ports import free_port, require_free
from tests.faults.load import Load
from tests.faults.rig import SETTINGS, Rig, soon
from tests.support.deployment import kafka_settings
from tests.support.system import plain_environment

pytestmark = pytest.mark.timeout(900)


@contextmanager
def up(folder, ports, meanwhile=lambda: None):
    """Gives the process and its variables."""
    (folder / "env").unlink(missing_ok=True)
    settings = {f"TIDEMARK_{name.upper()}": str(value) for name, value in SETTINGS.items()}
    options = [f"--{name}={value}" for name, value in (ports | {"data": folder}).items()]
    with subprocess.Popen(
        [sys.executable, "-m", "pipeline", "up", *options], env=plain_environment() | settings
    ) as stack:
        try:
            soon(lambda: meanwhile() or True, "ClickHouse")
            soon(lambda: (folder / "env").exists() or stack.poll() is not None, "the stack to be ready")
            yield stack, dict(line.split("=", 1) for line in (folder / "env").read_text().splitlines())
        finally:
            stack.terminate()


def are_free(ports):
    try:
        for name, port in ports.items():
            require_free(port, name)
    except Refused:
        return False
    return True


def test_the_stack_is_killed_within_a_compaction_and_started_again(tmp_path):
    folder, ports = (
        tmp_path / "data",
        {name: free_port() for name in ("port", "kafka-port", "clickhouse-port")},
    )
    with up(folder, ports) as (first, variables):
        kafka = SimpleNamespace(bootstrap=variables["TIDEMARK_KAFKA"], running=True)
        clickhouse = SimpleNamespace(url_for=lambda _: variables["TIDEMARK_CLICKHOUSE"], running=True)
        rig = Rig(kafka, clickhouse, tmp_path, namespace="tidemark", **kafka_settings(variables))
        with Load(rig, seed=14) as load:
            rig.catch_up()
            # This keeps a compaction half done: its segment is in most tables, and is not committed.
            rig.store.execute("ALTER TABLE checkpoints MODIFY SETTING parts_to_throw_insert = 0")
            soon(lambda: "Too many parts" in (folder / "logs/worker-1.log").read_text(), "a refusal")
            (state,) = rig.rows("SELECT max(closed) - max(compacted) AS unfinished FROM compaction_state")
            assert state == {"unfinished": 1}
            first.kill()
            soon(lambda: are_free(ports), "the servers to die with the command")
            relent = "ALTER TABLE checkpoints RESET SETTING parts_to_throw_insert"
            with up(folder, ports, lambda: rig.store.execute(relent)), rig:
                rig.catch_up()
                load.stop()
                load.ledger.check_through_compaction()
