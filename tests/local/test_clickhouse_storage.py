"""The work that a ClickHouse server does by itself, which an embedded engine might have left out."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import clickhouse_connect
import pytest

from pipeline.errors import Refused, Unavailable
from pipeline.local.clickhouse import ClickHouseServer
from tests.support.deployment import eventually

PARTS = "SELECT count() FROM system.parts WHERE database = currentDatabase()"


def test_parts_merge_and_old_ones_leave_the_disk(client):
    client.command(
        "CREATE TABLE m (n Int64) ENGINE = MergeTree ORDER BY n SETTINGS old_parts_lifetime = 1,"
        " cleanup_delay_period = 1, max_cleanup_delay_period = 1, cleanup_delay_period_random_add = 0,"
        " merge_selector_small_parts_max_age = 1"
    )
    for n in range(30):
        client.command(f"INSERT INTO m SELECT {n}")
    eventually(lambda: client.command(PARTS) < 10)
    assert client.command("SELECT sum(n) FROM m") == 435


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives each thread its own priority")
def test_merges_give_way_to_queries(clickhouse_server, client):
    def yielding():
        threads = Path(f"/proc/{clickhouse_server.pid}/task")
        with suppress(OSError):  # A thread has ended.
            low = [
                each for each in threads.iterdir() if os.getpriority(os.PRIO_PROCESS, int(each.name)) == 10
            ]
            return {(each / "comm").read_text().strip() for each in low}

    eventually(lambda: yielding() == {"MergeMutate"})


def test_ttl_removes_expired_rows(client):
    client.command("CREATE TABLE e (at DateTime) ENGINE = MergeTree ORDER BY at TTL at + INTERVAL 2 SECOND")
    client.command("INSERT INTO e SELECT now() + 3600 * number FROM numbers(2)")
    eventually(lambda: client.command("SELECT count() FROM e") == 1)


def test_mutations_and_lightweight_deletes(client):
    client.command("INSERT INTO t SELECT number, 'old' FROM numbers(100)")
    client.command("DELETE FROM t WHERE n < 40")
    assert client.command("SELECT count() FROM t") == 60
    client.command("ALTER TABLE t UPDATE s = 'new' WHERE n >= 90")
    eventually(lambda: client.command("SELECT countIf(s = 'new') FROM t") == 10)
    client.command("ALTER TABLE t APPLY DELETED MASK")
    eventually(lambda: client.command(PARTS.replace("count()", "sumIf(rows, active)")) == 60)


def test_backup_and_restore(clickhouse_server, database, client):
    client.command("INSERT INTO t VALUES (1, 'kept')")
    client.command(f"BACKUP DATABASE {database} TO File('{database}')")
    assert (clickhouse_server.folder / "data" / "backups" / database).is_dir()
    client.command("DROP TABLE t SYNC")
    client.command(f"RESTORE DATABASE {database} FROM File('{database}')")
    assert client.command("SELECT s FROM t") == "kept"


@pytest.mark.parametrize("end", [ClickHouseServer.kill, ClickHouseServer.stop])
def test_tables_views_and_background_work_survive_a_restart(tmp_path, end):
    with ClickHouseServer(tmp_path / "a b?c&ı", database="default") as server:
        client = clickhouse_connect.get_client(dsn=server.url)
        client.command("CREATE DATABASE d ENGINE = Atomic")
        client.command("CREATE TABLE d.raw (n Int64) ENGINE = MergeTree ORDER BY n")
        client.command("CREATE TABLE d.sums (n Int64) ENGINE = SummingMergeTree ORDER BY tuple()")
        client.command("CREATE MATERIALIZED VIEW d.fill TO d.sums AS SELECT n FROM d.raw")
        client.command("CREATE VIEW d.total AS SELECT sum(n) FROM d.sums")
        client.command("INSERT INTO d.raw VALUES (1)")
        end(server)
        assert server.wait() == (0 if end is ClickHouseServer.stop else -9)
        server.restart()
        client.command("INSERT INTO d.raw VALUES (2)")
        assert client.command("SELECT * FROM d.total") == 3
        client.command("ALTER TABLE d.raw DELETE WHERE n = 1")
        eventually(lambda: client.command("SELECT count() FROM d.raw") == 1)


def test_port_and_folder_have_one_owner(clickhouse_server, tmp_path):
    with pytest.raises(Refused, match=f"port {clickhouse_server.port}.*in use"):
        ClickHouseServer(tmp_path, clickhouse_server.port).start()
    with pytest.raises(Unavailable, match="ClickHouse exited"):
        ClickHouseServer(clickhouse_server.folder, log=tmp_path / "log").restart()
