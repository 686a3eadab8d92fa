"""Stores that release 0.1.0 really wrote, carried over to format 2."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from pipeline.clock import DAY_MS, HOUR_MS, now_ms
from pipeline.messages.avro.wire import RECEIPT_KEY
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store
from pipeline.store.migrations import migrate
from pipeline.store.purges import TABLES as TABLES_OF_DEVICES
from pipeline.store.receipts import new_receipt, read_receipt
from pipeline.store.views import VIEWS
from tests.faults import dying_migration
from tests.faults.proxy import Proxy
from tests.faults.released import OldDeployment, OldLedger, check_out
from tests.model.store import Org
from tests.model.traffic import Traffic, message_of, record_of
from tests.support.api import client_of, device_path, new_key, ok
from tests.support.deployment import eventually

PLANS = {"brief": {"retention_days": 10}, "long": {"retention_days": 200}}
TABLES = "SELECT name, engine_full FROM system.tables WHERE database = currentDatabase() ORDER BY name"
# These depend neither on the clock nor on how often a message came.
HISTORY = ("messages", "readings", "latest", "rollup_1m", "rollup_1h", "rollup_1d")


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def contents(store, views=HISTORY):
    """Sums are left out, since the order of additions is ClickHouse's to choose."""
    return {view: sorted(map(repr, store.rows(f"SELECT * EXCEPT (sum, avg) FROM {view}"))) for view in views}


def stop_all(deployment):
    for service in deployment.services:
        service.stop()
    eventually(lambda: not deployment.topics.has_workers())


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return check_out(tmp_path_factory.mktemp("release"))


@pytest.fixture
def unused(release, kafka_server, clickhouse_server, tmp_path):
    """As the old release's `migrate` leaves it."""
    with OldDeployment(release, kafka_server, clickhouse_server, tmp_path) as deployment:
        deployment.old = False
        yield deployment


@pytest.fixture(scope="module")
def upgraded(release, kafka_server, clickhouse_server, tmp_path_factory):
    """Filled and backed up by the old release, left in disorder, and migrated through many deaths."""
    folder = tmp_path_factory.mktemp("upgrade")
    with ExitStack() as held:
        deployment = held.enter_context(
            OldDeployment(release, kafka_server, clickhouse_server, folder, session_seconds=6)
        )
        proxies = [held.enter_context(Proxy(clickhouse_server.port)) for _ in range(2)]
        url, port = deployment.variables["clickhouse"], f":{clickhouse_server.port}"
        workers = [
            deployment.start_worker(wait=False, clickhouse=url.replace(port, f":{proxy.server_port}"))
            for proxy in proxies
        ]
        server = deployment.start_api()
        api = held.enter_context(client_of(server, deployment.variables["api_key"]))
        store = fill(deployment, api)
        owners = "SELECT DISTINCT body FROM facts FINAL WHERE kind = 'owner' AND body != ''"
        eventually(lambda: len(deployment.rows(owners)) == 2 and all(each.ready() for each in workers))
        deployment.drain()

        # One batch is in every table and lacks its checkpoint. Another is only in the journal.
        traps = [
            proxy.set_trap(f"INSERT INTO {table}", late=True)
            for proxy, table in zip(proxies, ("checkpoints", "ingest"), strict=True)
        ]
        store.send(150)
        assert all(trap.sprung.wait(60) for trap in traps)
        workers[0].stop(signal.SIGKILL)
        workers[1].process.send_signal(signal.SIGSTOP)
        assert len(deployment.rows("SELECT DISTINCT batch FROM journal WHERE kind = 'reading'")) == 2
        ok(api.delete(device_path("default", "unpurged")))
        store.ledger.deleted.add(("default", "unpurged"))
        server.stop()
        store.send(100)

        deployment.old = False
        store.early_worker = deployment.run("worker")
        store.preview = succeeds(deployment.run("migrate", "--dry-run"))
        command = [sys.executable, dying_migration.__file__, folder / "deaths"]
        succeeds(
            subprocess.run(command, env=deployment.environment(), capture_output=True, text=True, timeout=400)
        )
        store.deaths = (folder / "deaths").read_text().splitlines()
        succeeds(deployment.run("migrate"))

        store.before_thaw = everything_stored(deployment)
        workers[1].process.send_signal(signal.SIGCONT)
        for trap in traps:
            trap.released.set()
        store.late_writes = [eventually(lambda: trap.status) for trap in traps]  # noqa: B023
        eventually(lambda: workers[1].process.poll() is not None or "facts" in workers[1].log)
        workers[1].stop(signal.SIGKILL)
        store.after_thaw = everything_stored(deployment)
        yield store


def fill(deployment, api):
    for name, plan in PLANS.items():
        ok(api.post("/orgs", json={"id": name, **plan}))
    ledger = OldLedger(deployment, {name: Org(**plan) for name, plan in PLANS.items()})
    traffic, receipt = Traffic(18, ledger.orgs), new_receipt()
    hour_ms = now_ms() // HOUR_MS * HOUR_MS
    recent_ms, old_ms = hour_ms - 2 * HOUR_MS, hour_ms - 150 * DAY_MS

    def send(count):
        ledger.send(ledger.agreed(traffic.messages(count), now_ms()))

    def reading(device, ts, values, **options):
        return message_of(device, [record_of(ts, values)], **options)

    send(700)
    ledger.send(
        [
            *(reading("corrected", recent_ms, {"a": value}) for value in (9999, 21)),
            *(reading(device, old_ms + 1, {"a": 1, "b": 2}) for device in ("old", "ancient")),
            *(reading(device, recent_ms, {"a": 1}) for device in ("purged", "unpurged")),
            reading("wide", recent_ms, {f"k{at}": at for at in range(12)}, metadata={RECEIPT_KEY: receipt}),
            message_of("dense", [record_of(recent_ms + at, {"a": at}) for at in range(0, 130_000, 100)]),
        ]
    )
    deployment.drain()
    # As its TTL would.
    deployment.store.execute("ALTER TABLE old_fingerprints DELETE WHERE device = 'ancient'", mutations_sync=1)
    secrets = {"key": new_key(api, "default", "read")}
    for device in "kept", "revoked", "unpurged":
        secrets[device] = ok(api.post(f"{device_path('default', device)}/token", json={}))["token"]
    ok(api.delete(f"{device_path('default', 'revoked')}/token"))
    backup = f"File('{deployment.store.database}')"
    succeeds(deployment.run("backup", backup))
    ok(api.delete(device_path("default", "purged")))
    ledger.deleted.add(("default", "purged"))
    send(200)
    return SimpleNamespace(
        deployment=deployment,
        ledger=ledger,
        send=send,
        secrets=secrets,
        receipt=receipt,
        old_ms=old_ms,
        backup=backup,
    )


def everything_stored(deployment):
    """Merges change the number of parts, but never the newest block."""
    blocks = deployment.rows("""
        SELECT table, max(max_block_number) AS newest FROM system.parts
        WHERE database = currentDatabase() AND active AND rows > 0 GROUP BY table
    """)
    return contents(deployment.store) | {f"blocks of {row['table']}": row["newest"] for row in blocks}


def test_new_workers_wait_for_the_upgrade(upgraded):
    assert upgraded.early_worker.returncode == 2
    assert "not yet upgraded from format 1" in upgraded.early_worker.stderr
    assert upgraded.preview.startswith("-- Format 1's tables are set aside")


def test_the_migration_died_at_every_step(upgraded):
    steps = {"RENAME TABLE facts", "ingest", "RENAME TABLE journal", "head format_1_raw", "raw_records"}
    assert steps | {"format_1_progress raw", "ALTER TABLE raw_records DELETE"} <= set(upgraded.deaths)


def test_an_old_worker_that_was_frozen_writes_nothing(upgraded):
    assert 200 not in upgraded.late_writes
    assert upgraded.after_thaw == upgraded.before_thaw


def test_the_tables_are_those_of_a_new_store_and_the_old_release_refuses_both(upgraded, deployment):
    assert upgraded.deployment.rows(TABLES) == deployment.rows(TABLES)
    for store in upgraded.deployment, deployment:
        for command in "migrate", "worker":
            refused = upgraded.deployment.run_old(command, clickhouse=store.variables["clickhouse"])
            assert (refused.returncode, "upgrade Tidemark" in refused.stderr) == (2, True), refused.stderr


def test_every_view_is_as_the_model_says_and_stays_so_when_all_is_sent_again(upgraded):
    deployment, ledger = upgraded.deployment, upgraded.ledger
    deployment.start_worker()
    outcomes = ledger.check().outcomes
    assert all(
        outcomes[each] for each in ("correction", "older than raw", "attributes", "invalid", "too_old")
    )
    assert deployment.rows("SELECT count, avg FROM rollup_1d WHERE device = 'corrected'") == [
        {"count": 1, "avg": 21}
    ]
    assert read_receipt(deployment.store, upgraded.receipt).stored_points == 12

    before = contents(deployment.store)
    gone = ("purged", "unpurged", "ancient")
    sent = [entry.message for entry in ledger.in_arrival_order()]
    ledger.send([each for each in sent if isinstance(each, bytes) or each["device"] not in gone])
    deployment.drain()
    assert contents(deployment.store) == before

    ledger.send([message_of("old", [record_of(upgraded.old_ms + 2, {"a": 5})])])
    upgraded.send(200)
    ledger.check_through_compaction()


def erased(deletion):
    """ClickHouse may take minutes to remove the parts that its merges have replaced."""
    return deletion["state"] == "done" or "files that it has replaced" in (deletion["waiting_for"] or "")


def test_keys_tokens_and_deletions_carry_over(upgraded):
    deployment, secrets = upgraded.deployment, upgraded.secrets
    deployment.start_worker(wait=False)
    server = deployment.start_api()
    with (
        client_of(server, secrets["key"]) as reader,
        client_of(server, deployment.variables["api_key"]) as api,
    ):
        ok(reader.get("/me"))
        # A body that cannot be read stores nothing, and is looked at only once the token is accepted.
        answers = {
            device: api.post(f"/{secrets[device]}/telemetry", content="{").status_code
            for device in ("kept", "revoked", "unpurged")
        }
        assert answers == {"kept": 400, "revoked": 401, "unpurged": 401}
        for device in "purged", "unpurged":
            path = f"{device_path('default', device)}/deletion"
            eventually(lambda: erased(ok(api.get(path))), what=f"the purge of {device}")  # noqa: B023
    for table in TABLES_OF_DEVICES:
        assert not deployment.rows(f"SELECT 1 FROM {table} WHERE device IN ('purged', 'unpurged')")


def test_a_format_1_backup_restores(upgraded, unused):
    deployment = upgraded.deployment
    printed = succeeds(unused.run("restore", upgraded.backup, "--database", deployment.store.database))
    assert "Upgrading the store: copying raw rows" in printed
    assert unused.rows("SELECT avg FROM rollup_1h WHERE device = 'corrected'") == [{"avg": 21}]

    stop_all(deployment)
    deployment.store.execute(f"DROP DATABASE {deployment.store.database} SYNC")
    migrate(deployment.settings)
    succeeds(deployment.run("restore", upgraded.backup))
    deployment.start_worker()
    upgraded.ledger.check()
    stop_all(deployment)


def test_migrations_that_race_and_one_that_is_overtaken_give_the_same_store(upgraded, clickhouse_server):
    source = upgraded.deployment

    def restored(suffix):
        name = f"{source.store.database}_{suffix}"
        source.store.execute(f"RESTORE DATABASE {source.store.database} AS {name} FROM {upgraded.backup}")
        return Settings(clickhouse=clickhouse_server.url_for(name))

    racing, overtaken = stores = [restored(each) for each in ("racing", "overtaken")]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, [racing] * 3))
    lines = []

    def stall(line):
        """A whole other run comes and goes while this one is between two statements."""
        if "raw rows" in line and not any("raw rows" in each for each in lines):
            migrate(overtaken)
        lines.append(line)

    migrate(overtaken, stall)
    assert "has taken over" in lines[-1]
    views = VIEWS.keys() - {"devices"}  # A device may go offline meanwhile.
    first, second = ((contents(store, views), store.rows(TABLES)) for store in map(Store, stores))
    assert first == second
    assert first[1] == source.rows(TABLES)


def test_an_hour_that_has_lost_raw_rows_keeps_its_figures_and_takes_no_more(unused):
    hour = now_ms() // HOUR_MS * 3600 - 91 * 86_400
    unused.store.execute("INSERT INTO facts (kind, org, name, number) SELECT 'key', 'default', 'a', 1")
    for device, kind, second, to_raw in (
        *(("mixed", "reading", 1, True), ("mixed", "old_reading", 2, False)),
        *(("expired", "reading", 1, False), ("expired", "reading", 2, True)),
    ):
        columns = "kind, org, device, ts, arrived_at, fingerprint, number_ids, number_values, moves_latest"
        unused.store.execute(f"""
            INSERT INTO ingest ({columns}, to_raw, to_hours, to_days)
            SELECT '{kind}', 'default', '{device}', toDateTime({hour + second}), now(), {second},
                [1], [{second}], true, {to_raw}, true, true
        """)
    refused = unused.run("restore", "File('any')")
    assert (refused.returncode, "is in use" in refused.stderr) == (2, True)

    succeeds(unused.run("migrate"))
    unused.start_worker()
    unused.send([(device, (hour + 3) * 1000, {"a": 100}) for device in ("mixed", "expired")])
    unused.compact()
    for view in "rollup_1h", "rollup_1d":
        assert unused.rows(f"SELECT count, sum, last FROM {view}") == [{"count": 2, "sum": 3, "last": 2}] * 2
    assert len(unused.rows("SELECT 1 FROM dead_letters")) == 2
