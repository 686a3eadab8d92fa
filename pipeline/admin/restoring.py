"""Restore a backup, and bring it in line with what Kafka knows of the time since.

Workers read the messages since the backup a second time, and the envelopes that they forwarded the first time
are among them. A home partition can tell that an envelope is a repeat only if it is sent to the same place,
with the same generation. So a restore sets both back to what they were.
"""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import msgspec

from pipeline.admin.setup import set_up
from pipeline.batch.accounts import checkpoint_rows
from pipeline.broker.reader import values_from
from pipeline.broker.topics import CONTROL, MESSAGES, Topics
from pipeline.control.events import Claim, RepeatSpreads, SetHomes, Spread
from pipeline.control.log import ControlLog
from pipeline.control.state import ControlState
from pipeline.errors import Conflict
from pipeline.messages.envelope import MARKER, open_envelope
from pipeline.settings import Settings
from pipeline.store import backups
from pipeline.store.checkpoints import Checkpoint, load_checkpoints
from pipeline.store.clickhouse import Store
from pipeline.store.control_records import load_control_records
from pipeline.store.head import HeadWriter
from pipeline.store.migrations import migrate


class Restored(NamedTuple):
    copied: backups.Progress
    has_later_changes: bool
    """Whether Kafka still had the control topic, and with it every change that was made since the backup."""


def restore(
    settings: Settings,
    source: str,
    saved_as: str | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> Restored:
    """On return the store is migrated, and workers and the API may start. If it fails, no store is left."""
    topics, store, server = Topics(settings), Store(settings), Store(settings, in_database=False)
    if topics.has_workers():
        raise Conflict("workers are running: stop them first, or use `tidemark up --workers 0`")
    copied = backups.restore(server, source, saved_as or server.database)
    try:
        migrate(settings, report)  # By itself, since `set_up` adds what was decided after the backup.
        saved = ControlState.of(load_control_records(store))
        set_up(settings)
        with closing(ControlLog(settings, store)) as control:
            _recover_generations(settings, control)
            _repeat_spreads(control, saved.sequence)
            if (homes := control.sync().homes).hold and not homes.repeating:  # The backup's own hold.
                control.submit(SetHomes(homes.hold, homes.count))
        return Restored(copied, topics.describe(CONTROL).id in saved.topics)
    except BaseException:
        backups.drop(server)  # It looks whole, and yet may admit revoked keys or lose messages.
        raise


def _recover_generations(settings: Settings, control: ControlLog) -> None:
    """For partitions that no worker had read by the time of the backup. Only their envelopes remember."""
    topic, stored = control.topics.describe(MESSAGES), load_checkpoints(control.store)
    offsets = {at: point.offset for at, point in stored.items() if point.topic_id == topic.id}
    ends = control.topics.end_offsets(MESSAGES, range(topic.partitions))
    if not (unknown := {at for at, end in ends.items() if end and at not in offsets}):
        return
    found: dict[int, Checkpoint] = {}
    for value in values_from(settings, MESSAGES, dict.fromkeys(ends, 0) | offsets):
        if value.startswith(MARKER) and (envelope := open_envelope(value)) and envelope.source in unknown:
            taken = stored.get(envelope.source, Checkpoint()).taken
            found.setdefault(envelope.source, Checkpoint(topic.id, envelope.generation, taken=taken))
            if len(found) == len(unknown):
                break
    if found:
        epoch = control.submit(Claim(sorted(found), ""))[0].sequence
        HeadWriter(control.store, epoch, found).commit([checkpoint_rows(found)])


def _repeat_spreads(control: ControlLog, backup_sequence: int) -> None:
    spreads = []
    for record in load_control_records(control.store):
        if record.kind == "spread" and record.sequence > backup_sequence:
            spread = msgspec.json.decode(record.body, type=Spread)
            if _still_in_kafka(control.topics, spread, record.at_ms):
                spreads.append(spread)
    if spreads:
        control.submit(RepeatSpreads(spreads, control.topics.describe(MESSAGES).id))


def _still_in_kafka(topics: Topics, spread: Spread, spread_ms: int) -> bool:
    """Whether its offsets belong to today's topic, in which case nothing before them arrived after it."""
    ends = topics.end_offsets(MESSAGES, spread.offsets)
    newer = topics.offsets_after(MESSAGES, dict.fromkeys(spread.offsets, spread_ms))
    return all(offset <= (ends[at] if newer[at] < 0 else newer[at]) for at, offset in spread.offsets.items())
