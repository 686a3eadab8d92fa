"""Faults of workers. Each needs a rig under load, proves that it struck, and leaves as many workers."""

import signal
import time

from tests.faults.rig import soon

BEFORE_THE_INSERT = ["fetched", "asked for keys", "forwarded", "sent letters", "inserting"]
CATCHING_UP = ["inserting late", "inserted late"]
"""Steps of a batch for an organisation that has fallen behind."""
STEPS = [*BEFORE_THE_INSERT, "inserted"]


def kill_at(rig, step):
    victim, batch = rig.order(step, "SIGKILL")()
    _replace(rig, victim, -signal.SIGKILL)
    _expect_rescue(rig, step, batch)


def kill_during_recovery(rig, step):
    """The successor dies as well: once it has "claimed", or once it has "inserted" its first batch."""
    victim, batch = rig.order("inserting", "SIGKILL")()
    struck = rig.order("claimed", "SIGKILL" if step == "claimed" else "SIGSTOP")
    _replace(rig, victim, -signal.SIGKILL)
    successor, _ = struck()
    if step != "claimed":  # Ordered only now, or a worker would take it before it had the partitions.
        struck = rig.order(step, "SIGKILL")
        successor.process.send_signal(signal.SIGCONT)
        successor, _ = struck()
    _replace(rig, successor, -signal.SIGKILL)
    rig.expect_replay(batch)


def kill_at_random(rig, rng):
    victim = rng.choice(soon(rig.owners, "an owner"))
    time.sleep(rng.random() / 2)
    _replace(rig, victim, -signal.SIGKILL, signal.SIGKILL)


def freeze_at(rig, step):
    """Needs a second worker. The first goes on when the second has redone its work, and must be refused."""
    soon(lambda: len(rig.owners()) > 1, "a second worker to own partitions")
    victim, batch = rig.order(step, "SIGSTOP")()
    _expect_rescue(rig, step, batch)
    rig.catch_up()
    mark = rig.mark()
    victim.process.send_signal(signal.SIGCONT)
    if step in BEFORE_THE_INSERT:
        rig.expect("failed", mark, epoch=batch["epoch"], error="Superseded")
    soon(lambda: rig.events("began", mark, pid=batch["pid"]), "the frozen worker to work again")


def bug_at(rig, step):
    victim, batch = rig.order(step, "bug")()
    _replace(rig, victim, 1)
    assert "a planted bug" in victim.log
    _expect_rescue(rig, step, batch)


def terminate_at(rig, step):
    victim, batch = rig.order(step, "SIGTERM")()
    _replace(rig, victim, 0)
    same = {"epoch": batch["epoch"], "ranges": batch["ranges"]}
    # A rebalance that was under way may have handed the batch to another worker.
    assert rig.events("committed", **same) or rig.events("failed", error="Superseded", **same)


def join_and_leave(rig, rng):
    newcomer = rig.add_worker()
    soon(lambda: "assigned partitions" in newcomer.log, "a worker to join")
    assert rig.end(rng.choice(soon(rig.owners, "an owner")), signal.SIGTERM) == 0


def _replace(rig, victim, status, how=None):
    assert rig.end(victim, how) == status, victim.log[-5000:]
    rig.add_worker()


def _expect_rescue(rig, step, batch):
    if "number" in batch:
        assert rig.has_stored(batch) == step.startswith("inserted")
    if step in BEFORE_THE_INSERT:
        rig.expect_replay(batch)
