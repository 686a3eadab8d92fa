"""A hold stops workers at given offsets, so that homes can change or a backup can be taken."""

from collections.abc import Mapping

from pipeline.broker.topics import MESSAGES
from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import Hold, SetHomes
from pipeline.control.log import ControlLog
from pipeline.errors import Conflict
from pipeline.store.checkpoints import load_checkpoints
from pipeline.store.clickhouse import Store
from pipeline.store.control_records import ControlRecord

_HOLD_MS = 30 * SECOND_MS


def take_hold(control: ControlLog) -> ControlRecord:
    """Its sequence number names the hold. To take another one renews it."""
    if not (records := control.submit(Hold())):
        raise Conflict("workers are still catching up after a restore: try again when lag is low")
    return records[0]


def end_stale_hold(control: ControlLog) -> None:
    """End a restore's hold once workers have come to it, and any other once its command seems to be dead."""
    homes = control.state.homes
    if homes.repeating:
        topic_id = control.topics.describe(MESSAGES).id
        if topic_id != homes.repeating.topic_id or workers_reached(control.store, topic_id, homes.offsets):
            control.submit(SetHomes(homes.hold, homes.repeating.spreads[0].after))
    elif homes.hold and now_ms() > homes.held_at_ms + _HOLD_MS:
        control.submit(SetHomes(homes.hold, homes.count))


def workers_reached(store: Store, topic_id: str, offsets: Mapping[int, int]) -> bool:
    """Whether every message before these offsets is committed."""
    stored = load_checkpoints(store)
    return all(
        at in stored and stored[at].topic_id == topic_id and stored[at].settled.offset >= offset
        for at, offset in offsets.items()
    )
