"""Importing this puts the steps of a worker's start and of its batches under orders."""

import threading

from pipeline.batch import decoded_batch
from pipeline.broker.delivery import SyncProducer
from pipeline.broker.topics import CONTROL, DEAD_LETTERS, MESSAGES
from pipeline.store.head import HeadWriter
from pipeline.worker.app import Worker
from pipeline.worker.partition_owner import PartitionOwner
from pipeline.worker.slow_flows.catch_up import CatchUp
from tests.faults.tracing import around, reach, trace

_STEP_AFTER_DELIVERY = {CONTROL: "asked for keys", MESSAGES: "forwarded", DEAD_LETTERS: "sent letters"}


class _InHand(threading.local):
    batch = None
    late = False


_in_hand = _InHand()


@around(Worker, "__init__")
def _start(create, *arguments, **named):
    reach("starting")
    create(*arguments, **named)


@around(decoded_batch, "decode")
def _decode(decode, *arguments, **named):
    reach("decoding")
    return decode(*arguments, **named)


@around(HeadWriter, "__init__")
def _claim(create, *arguments, **named):
    reach("claimed")
    create(*arguments, **named)


@around(PartitionOwner, "commit_batch")
def _commit(commit, owner, batch):
    _in_hand.batch = details = {"epoch": owner.epoch, "ranges": [span[:3] for span in batch.spans]}
    try:
        trace("began", **details)
        reach("fetched", **details)
        commit(owner, batch)
        trace("committed", **details)
    except Exception as error:
        trace("failed", error=type(error).__name__, **details)
        raise
    finally:
        _in_hand.batch = None


@around(CatchUp, "take_turn")
def _take_turn(take_turn, catch_up):
    _in_hand.late = True
    try:
        return take_turn(catch_up)
    finally:
        _in_hand.late = False


@around(SyncProducer, "deliver")
def _deliver(deliver, producer, topic, outgoing):
    if topic == CONTROL and _in_hand.batch:
        reach("asking for keys", **_in_hand.batch)
    offsets = deliver(producer, topic, outgoing)
    if outgoing and _in_hand.batch:
        reach(_STEP_AFTER_DELIVERY[topic], **_in_hand.batch)
    return offsets


@around(HeadWriter, "commit")
def _insert(insert, writer, rows):
    number = writer._batch + 1
    details = {"number": number, "epoch": number >> 32} | (_in_hand.batch or {})

    def reach_in_batch(step):
        if _in_hand.batch or _in_hand.late:
            reach(f"{step} late" if _in_hand.late else step, **details)

    reach_in_batch("inserting")
    try:
        insert(writer, rows)
    except Exception as error:
        trace("insert failed", error=str(error), **details)
        raise
    reach_in_batch("inserted")
