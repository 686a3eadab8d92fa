"""How far the copy has come. It goes in pieces, and each is numbered and committed as a compaction is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from clickhouse_connect.driver.binding import format_str

from pipeline.store.clickhouse import Store
from pipeline.store.compaction import drop_emptied
from pipeline.store.compaction.claims import Claim, Work
from pipeline.store.format_1.tables import ASIDE
from pipeline.store.replicas import replicated

_TABLE = f"{ASIDE}progress"
_CREATE = f"""
    CREATE TABLE IF NOT EXISTS {_TABLE} (segment UInt32, step String, org String, device String)
    ENGINE = MergeTree ORDER BY segment SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
"""
_EVERYTHING = "everything"


class Device(NamedTuple):
    org: str
    device: str


END = Device("", "")
"""Where the last piece of a step ends."""


def create_table(store: Store) -> None:
    store.execute(replicated(_CREATE) if store.replica else _CREATE)


class Progress:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        rows = claim.store.rows(f"SELECT * FROM {_TABLE} ORDER BY segment")
        self.reached = {row["step"]: Device(row["org"], row["device"]) for row in rows}
        """By step: the last device that is copied."""

    def finished(self) -> bool:
        """A store that has compacted, and has no notes, was upgraded by another run or on a replica."""
        if self.reached:
            return _EVERYTHING in self.reached
        return bool(self._claim.store.rows("SELECT 1 FROM compaction_state WHERE compacted > 0 LIMIT 1"))

    def resume(self) -> None:
        """Commit a piece that was noted as whole, and discard any other.

        Numbers start above format 1's segments, whose partitions an old worker may yet drop from
        `recent_records`.
        """
        self._claim.insert(
            "compaction_state (compacted, closed, emptied)",
            f"""
            SELECT (SELECT max(segment) FROM {_TABLE}),
                greatest(max(closed), (SELECT max(open_segment) FROM {ASIDE}window_checks)) AS used, used + 0
            FROM compaction_state
            """,
        )
        self._claim.discard_unfinished()

    @contextmanager
    def piece(self, step: str, last: Device = END) -> Iterator[Work]:
        work = self._claim.close_segment(everything=True)
        yield work
        self._note(work, step, last)
        self._commit(work)

    def finish(self) -> None:
        """With one more commit, since that of the last piece may have been cut short."""
        work = self._claim.close_segment(everything=True)
        self._commit(work)
        self._note(work, _EVERYTHING, END)

    def _note(self, work: Work, step: str, last: Device) -> None:
        texts = zip(("step", *last._fields), (step, *last), strict=True)
        columns = ", ".join(f"{format_str(text)} AS {name}" for name, text in texts)
        self._claim.insert(_TABLE, f"SELECT {work.segment}, {columns}")

    def _commit(self, work: Work) -> None:
        work.commit()
        drop_emptied(self._claim.store)
