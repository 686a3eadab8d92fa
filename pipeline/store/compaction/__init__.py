"""Move the head's rows to their tables, and work out the rollups that they touch.

Reads change sides only when `commit` has stored one row. So a compaction may die at any step, and the next
one does its work again. docs/storage.md describes it.
"""

from pipeline.store.clickhouse import Store
from pipeline.store.compaction import hours, lost_rows, segments
from pipeline.store.compaction.claims import Claim
from pipeline.store.erasing import drop_partitions
from pipeline.store.sql.state import EMPTIED, WITH


def run(claim: Claim, *, everything: bool = False, may_retry: bool = False) -> None:
    """Readings of hours that are still open stay in the head, unless `everything` is to move.

    With `may_retry` it takes up a failed compaction's segment, so that failures do not pile up segments.
    """
    claim.discard_unfinished()
    work = claim.close_segment(everything=everything, may_retry=may_retry)
    segments.compact_segment(work)
    slices = hours.list_touched_hours(work)
    lost_rows.summarise_incomplete_hours(work)
    for number in slices:
        hours.compact_slice(work, number)
    hours.mark_replaced(work)
    work.commit()


def drop_emptied(store: Store) -> None:
    drop_partitions(store, "head", f"toUInt64OrNull(partition) <= ({WITH} SELECT {EMPTIED})")


def compact(store: Store, *, everything: bool = False) -> None:
    """One compaction, now. Workers do this by themselves."""
    run(Claim(store), everything=everything)
    drop_emptied(store)
