"""Importing this puts the steps of a compaction and of a trim under orders.

Two more files in the data folder change how a worker compacts: see `Rig.hurried` and `Rig.altered`.
"""

import json
import math
import threading
import time
from contextlib import suppress

from pipeline.store import compaction, windows
from pipeline.store.clickhouse import Store
from pipeline.store.compaction import claims, hours
from pipeline.store.compaction.schedule import Head
from pipeline.worker import maintenance
from tests.faults.tracing import FOLDER, around, reach, trace

_STEP_AFTER_STATE = {"(closed)": "closed the segment", "(compacted,": "wrote the commit"}
_USUAL_LOOK_SECONDS, maintenance._LOOK_SECONDS = maintenance._LOOK_SECONDS, 0.25


class _InHand(threading.local):
    claim = 0
    """The thread's newest."""
    trimming = False
    looked_at = -math.inf


_in_hand = _InHand()


def _reach(step):
    reach(step, claim=_in_hand.claim)


def _hurried():
    return (FOLDER / "hurried").exists()


@around(maintenance.Maintenance, "_compact")
def _look(look, jobs):
    if not _hurried() and time.monotonic() < _in_hand.looked_at + _USUAL_LOOK_SECONDS:
        return False
    try:
        return look(jobs)
    except Exception as error:
        trace("compaction failed", claim=_in_hand.claim, error=str(error))
        raise
    finally:
        _in_hand.looked_at = time.monotonic()


@around(Head, "due")
def _due(due, head, now_ms, period_seconds):
    return due(head, now_ms, 0 if _hurried() else period_seconds)


@around(windows, "trim_is_due")
def _trim_is_due(due, store, now_ms, period_seconds):
    return due(store, now_ms, 0 if any(FOLDER.glob("*surplus.order")) else period_seconds)


@around(Store, "execute")
def _execute(execute, store, sql, *parameters, **settings):
    with suppress(FileNotFoundError):
        if (change := json.loads((FOLDER / "altered").read_text()))["text"] in sql:
            settings |= change["settings"]
            if seconds := change["timeout_seconds"]:
                store = Store(store._settings.model_copy(update={"clickhouse_timeout": seconds}))
    execute(store, sql, *parameters, **settings)


@around(compaction, "run")
def _run(run, claim, **options):
    _in_hand.claim = claim.token
    _reach("claimed the compaction")
    run(claim, **options)
    trace("compacted", claim=claim.token)


@around(claims, "erase_and_wait")
def _discard(erase, store, table, *condition):
    erase(store, table, *condition)
    trace("discarded", table=table)


@around(claims.Claim, "insert")
def _insert(insert, claim, table, query):
    insert(claim, table, query)
    name, *columns = table.split()
    _reach(_STEP_AFTER_STATE[columns[0]] if name == "compaction_state" else f"wrote {name}")


@around(hours, "change_and_wait")
def _mark(change, *arguments):
    change(*arguments)
    _reach("marked replaced numbers")


@around(compaction, "drop_emptied")
def _drop(drop, store):
    _reach("dropping segments")
    drop(store)
    trace("dropped segments")


@around(windows, "trim")
def _trim(trim, *arguments):
    _in_hand.trimming = True
    try:
        erased = trim(*arguments)
    finally:
        _in_hand.trimming = False
    trace("trimmed")
    return erased


@around(windows, "change_and_wait")
def _erase(change, *arguments):
    if _in_hand.trimming:
        _reach("listed surplus")
    change(*arguments)
    if _in_hand.trimming:
        _reach("erased surplus")
