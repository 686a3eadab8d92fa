"""The `tidemark` command, with a worker that keeps a trace and harms itself at a step when ordered to.

An order is a file in the data folder, named after a step, that holds an action. The first worker to reach
the step takes it.
"""

import json
import os
import signal
import threading
import time
from pathlib import Path

from pipeline.store.journal import Journal

from pipeline.batch import decoded_batch
from pipeline.broker.delivery import SyncProducer
from pipeline.broker.topics import CONTROL, DEAD_LETTERS, MESSAGES
from pipeline.cli.main import main
from pipeline.worker.app import Worker
from pipeline.worker.partition_owner import PartitionOwner
from pipeline.worker.slow_flows.catch_up import CatchUp

COUNTING_TABLES = ["raw", "minutes", "hours", "days", "usage_counts"]


_FOLDER = Path(os.environ["TIDEMARK_DATA"])
_STEP_AFTER_DELIVERY = {CONTROL: "asked for keys", MESSAGES: "forwarded", DEAD_LETTERS: "sent letters"}
_thread = threading.local()


def trace(event, **details):
    with (_FOLDER / "trace").open("a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


def reach(step, **details):
    if __name__ != "__main__":  # A worker's child process, which only tries messages.
        return
    taken = _FOLDER / f"taken-{os.getpid()}"
    try:
        action = (_FOLDER / f"{step}.order").replace(taken).read_text()
    except FileNotFoundError:
        return
    trace("struck", step=step, **(in_hand() or {}) | details)
    if action == "bug":
        raise ZeroDivisionError("a planted bug")
    if action == "SIGTERM":
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.5)  # Lets the worker hear of it while the batch is still in hand.
    else:  # To this thread, which must not take another step before the signal lands.
        signal.pthread_kill(threading.get_ident(), getattr(signal, action))


def in_hand():
    return getattr(_thread, "batch", None)


def around(owner, name):
    def replace(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **named: wrapper(original, *arguments, **named))

    return replace


@around(Worker, "__init__")
def _start(create, *arguments, **named):
    reach("starting")
    create(*arguments, **named)


@around(decoded_batch, "decode")
def _decode(decode, *arguments, **named):
    reach("decoding")
    return decode(*arguments, **named)


@around(PartitionOwner, "commit_batch")
def _commit(commit, owner, batch):
    _thread.batch = {"epoch": owner.epoch, "ranges": [span[:3] for span in batch.spans]}
    try:
        trace("began", **in_hand())
        reach("fetched")
        commit(owner, batch)
        trace("committed", **in_hand())
    except Exception as error:
        trace("failed", error=type(error).__name__, **in_hand())
        raise
    finally:
        _thread.batch = None


@around(CatchUp, "take_turn")
def _take_turn(take_turn, catch_up):
    _thread.late_epoch = catch_up._owner.epoch
    try:
        return take_turn(catch_up)
    finally:
        _thread.late_epoch = None


@around(SyncProducer, "deliver")
def _deliver(deliver, producer, topic, outgoing):
    if topic == CONTROL and in_hand():
        reach("asking for keys")
    offsets = deliver(producer, topic, outgoing)
    if outgoing and in_hand():
        reach(_STEP_AFTER_DELIVERY[topic])
    return offsets


@around(Journal, "recover")
def _recover(recover, journal):
    reach("claimed")
    return recover(journal)


@around(Journal, "spread")
def _spread(spread, journal, batch, *, repair):
    late_epoch = getattr(_thread, "late_epoch", None)
    if repair:
        tables = " UNION ALL ".join(
            f"SELECT '{name}' AS name FROM {name} WHERE batch = {batch} LIMIT 1" for name in COUNTING_TABLES
        )
        trace("repairing", epoch=batch >> 32, held=[row["name"] for row in journal._store.rows(tables)])
    elif in_hand():
        reach("journalled")
    elif late_epoch:
        reach("journalled late", epoch=late_epoch)
    spread(journal, batch, repair=repair)
    if repair:
        reach("repaired", epoch=batch >> 32)
    elif in_hand():
        reach("spread")
    elif late_epoch:
        reach("spread late", epoch=late_epoch)


@around(Journal, "forget")
def _forget(forget, journal, batch):
    if in_hand():
        reach("checkpointed")
    forget(journal, batch)
    if in_hand():
        reach("forgotten")


if __name__ == "__main__":
    main()
