"""Hundreds of faults under load, then every view against the model: `python -m tests.faults.chaos`."""

import argparse
import logging
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from itertools import chain, islice
from pathlib import Path

from pipeline.local.clickhouse import ClickHouseServer
from pipeline.local.kafka import KafkaServer
from pipeline.settings import Settings
from tests.faults import bulk_load
from tests.faults import compaction_faults as compactions
from tests.faults import server_faults as servers
from tests.faults import worker_faults as workers
from tests.faults.load import PLANS, Load
from tests.faults.proxy import Proxy
from tests.faults.rig import Rig, soon
from tests.faults.tables import REFUSALS
from tests.model import views
from tests.model.traffic import Traffic

_LEAST_MESSAGES_A_SECOND = 5000
_BULK_MESSAGES_A_SECOND = 5200
_FAILOVER_GOAL_SECONDS = 20
_FAILOVERS = (signal.SIGKILL, signal.SIGSTOP)


class Chaos:
    def __init__(self, rig, seed):
        self.rig, self.rng, self.load = rig, random.Random(seed), Load(rig, seed, messages_a_second=100)
        self._transactions = Traffic(-seed, PLANS)
        self.struck = Counter()

    def kinds(self):
        """Each with its share of 200 faults. Those that take long to get over come less often."""
        rig, rng, choice = self.rig, self.rng, self.rng.choice
        steps, writes = self._in_turn(workers.STEPS), list(servers.WRITES)
        compaction_steps, compaction_writes = map(
            self._in_turn, (compactions.STEPS, list(compactions.WRITES))
        )
        tables, refusals = self._in_turn(compactions.REFUSING_TABLES), list(REFUSALS)
        return {
            "worker killed at a step": (18, lambda: workers.kill_at(rig, next(steps))),
            "worker killed while catching up": (4, lambda: workers.kill_at(rig, choice(workers.CATCHING_UP))),
            "worker killed at random": (8, lambda: workers.kill_at_random(rig, rng)),
            "successor killed too": (
                2,
                lambda: workers.kill_during_recovery(rig, choice(["claimed", "inserted"])),
            ),
            "worker frozen past its session": (6, lambda: workers.freeze_at(rig, next(steps))),
            "worker crashed by a bug": (2, lambda: workers.bug_at(rig, next(steps))),
            "SIGTERM within a batch": (3, lambda: workers.terminate_at(rig, next(steps))),
            "worker joined, another left": (3, lambda: workers.join_and_leave(rig, rng)),
            "compactor killed at a step": (
                len(compactions.STEPS),
                lambda: compactions.kill_at(rig, next(compaction_steps)),
            ),
            "compactor frozen past its successor": (
                5,
                lambda: compactions.freeze_at(rig, choice(compactions.STEPS)),
            ),
            "ClickHouse killed within a batch": (2, lambda: servers.kill_clickhouse_within_an_insert(rig)),
            "ClickHouse killed within a compaction": (
                3,
                lambda: compactions.kill_clickhouse_within_an_insert(
                    rig, choice(list(compactions.STALLING_TABLES))
                ),
            ),
            "ClickHouse killed or stopped": (
                3,
                lambda: servers.restart_clickhouse(rig, gently=rng.random() < 0.4),
            ),
            "batches refused": (26, lambda: servers.refuse_batches(rig, choice(refusals))),
            "compaction refused": (6, lambda: compactions.refuse_writes(rig, choice(refusals), next(tables))),
            "answer to a write lost": (53, lambda: servers.lose_answer(rig, choice(writes))),
            "write delivered after its time-out": (3, lambda: servers.deliver_late(rig, choice(writes))),
            "insert finished after its time-out": (1, lambda: servers.outlast_the_timeout(rig)),
            "answer to a compaction lost": (
                len(compactions.WRITES),
                lambda: compactions.lose_answer(rig, next(compaction_writes)),
            ),
            "compaction's write delivered late": (
                3,
                lambda: compactions.deliver_late(rig, choice(["claim", "raw_records", "commit"])),
            ),
            "compaction's erasure delivered late": (1, lambda: compactions.deliver_an_erasure_late(rig)),
            "compaction's write outlasted its time-out": (
                2,
                lambda: compactions.outlast_the_timeout(rig, choice(["raw_records", "commit"])),
            ),
            "Kafka killed": (2, lambda: servers.kill_kafka(rig)),
            "transaction aborted": (
                10,
                lambda: servers.abort_and_commit(rig, self.load.ledger, self._transactions),
            ),
        }

    def strike_at_random(self, count):
        kinds = self.kinds()
        deck = [name for name, (share, _) in kinds.items() for _ in range(share - 1)]
        one_of_each = self.rng.sample(list(kinds), len(kinds))  # First, so that a short run has every kind.
        for name in islice(chain(one_of_each, self._in_turn(deck)), count):
            self.strike(name, kinds[name][1])

    def strike(self, name, fault):
        print(f"{self.struck.total() + 1:4} {name}", file=sys.stderr, flush=True)
        result = fault()
        self.rig.catch_up()
        self.struck[name] += 1
        return result

    def use_default_session(self):
        rig, earlier = self.rig, list(self.rig.workers)
        rig.variables["session_seconds"] = Settings.model_fields["session_seconds"].default
        for worker in earlier:
            rig.add_worker(wait=True)
            assert rig.end(worker, signal.SIGTERM) == 0

    def fail_over(self, how):
        """Returns the seconds from the signal until others had committed what was in Kafka by then."""
        rig = self.rig
        soon(lambda: len(rig.owners()) == len(rig.workers), "every worker to own partitions")
        rig.catch_up()
        victim, started = rig.workers.pop(0), time.monotonic()
        victim.process.send_signal(how)
        soon(lambda: victim.url not in {each.address for each in rig.control.sync().owners.values()}, "heirs")
        rig.catch_up()
        seconds = time.monotonic() - started
        victim.stop(signal.SIGKILL)
        rig.add_worker()
        return seconds

    def _in_turn(self, choices):
        """All of them in a random order, again and again."""
        while True:
            yield from self.rng.sample(choices, len(choices))


class _WithoutBulk:
    """A store whose views show only what the model has seen."""

    def __init__(self, store):
        self._store, self.rows = store, store.rows

    def table(self, whole_view):
        return self._store.table(f"{whole_view} WHERE org != '{bulk_load.ORG}'")


def differences(rig, model, bulk):
    """Those of the first stage that has any: now, after a compaction, and once the head is empty."""
    for compact in (lambda: None, lambda: rig.compact(everything=False), rig.compact):
        compact()
        if found := views.differences(model, _WithoutBulk(rig.store), rig.settings) | bulk.differences():
            break
    return found


def run(rig, options):
    """Returns whether every view is as it must be, and the load was heavy enough."""
    chaos = Chaos(rig, options.seed)
    ledger = chaos.load.ledger
    for _ in range(2):
        rig.add_worker()
    with chaos.load, bulk_load.BulkLoad(rig, options.seed, _BULK_MESSAGES_A_SECOND) as bulk:
        chaos.strike_at_random(options.faults)
        chaos.use_default_session()
        failovers = [
            chaos.strike("timed failover", lambda how=how: chaos.fail_over(how)) for how in _FAILOVERS
        ]
        peak, rise = chaos.strike(
            f"ClickHouse away for {options.outage_seconds} s",
            lambda: servers.take_clickhouse_away(rig, ledger, options.outage_seconds),
        )
    rig.drain(300)
    model = ledger.model()
    found = differences(rig, model, bulk)
    stored = [found[view] for view in ("messages", "dead_letters") if view in found]
    counted = rig.rows("SELECT sum(messages) AS count FROM usage")[0]["count"]
    surplus = counted - sum(org.messages.total() for org in model.orgs.values()) - bulk.sent
    lost, doubled = bulk.lost_and_doubled()
    acknowledged = len(ledger.entries) + bulk.sent
    rate = acknowledged / bulk.seconds

    for name, figure in (
        *chaos.struck.most_common(),
        ("Faults", chaos.struck.total()),
        ("Compactions finished", len(rig.events("compacted"))),
        ("Unfinished rows discarded, times", len(rig.events("discarded"))),
        ("Messages acknowledged", f"{acknowledged:,} ({len(ledger.entries):,} in the model)"),
        ("Messages acknowledged a second", f"{rate:,.0f} (at least {_LEAST_MESSAGES_A_SECOND:,})"),
        ("Records lost", lost + sum(len(difference.missing) for difference in stored)),
        ("Records doubled", doubled + sum(len(difference.extra) for difference in stored)),
        ("Messages uncounted, counted twice", f"{max(-surplus, 0)}, {max(surplus, 0)}"),
        ("Views that differ from the model", len(found)),
        ("Slowest failover", f"{max(failovers):.1f} s (goal: {_FAILOVER_GOAL_SECONDS} s)"),
        ("A worker's peak memory in the outage", f"{peak / 1e6:.0f} MB ({rise / 1e6:+.0f} MB)"),
    ):
        print(f"{name:<44}{figure}")
    print(views.described(found))
    return not found and rate >= _LEAST_MESSAGES_A_SECOND


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="random faults, before the three timed ones")
    parser.add_argument("--seed", type=int, default=1, help="decides the traffic and the order of faults")
    parser.add_argument("--outage-seconds", type=int, default=60, help="how long ClickHouse stays away")
    options = parser.parse_args()
    logging.disable()  # The clients here would report each outage many times a second.
    folder = Path(tempfile.mkdtemp(prefix="tidemark-chaos-"))
    print(f"Logs are in {folder}, which stays if the run fails.", file=sys.stderr)
    with (
        KafkaServer(folder / "kafka") as kafka,
        ClickHouseServer(folder / "clickhouse") as clickhouse,
        Proxy(clickhouse.port) as proxy,
        # On a busy machine the usual budget would keep the bulk load behind, and out of the batches.
        Rig(kafka, clickhouse, folder, proxy, flow_seconds=10) as rig,
    ):
        passed = run(rig, options)
    if not passed:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
