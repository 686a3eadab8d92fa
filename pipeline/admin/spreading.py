"""Spread homes over all partitions, while workers run.

A message must be routed the same way whenever it is read, and no device may have two writers. So workers are
held at a fixed offset of each partition, and homes change only once all of them stand there.
"""

import time

from pipeline.broker.topics import MESSAGES, Topics
from pipeline.control.events import HoldAt, SetHomes
from pipeline.control.holds import end_stale_hold, take_hold, workers_reached
from pipeline.control.log import ControlLog
from pipeline.errors import Unavailable
from pipeline.store.clickhouse import Store


def spread_homes(control: ControlLog, topics: Topics, store: Store) -> int:
    """Returns the number of homes. Raises `Unavailable`, changing nothing, if workers are too far behind."""
    topic = topics.describe(MESSAGES)
    before = control.sync().homes.count
    if topic.partitions <= before:
        return before
    hold = take_hold(control).sequence
    count = control.state.homes.count
    try:
        # Whatever lies past these offsets is fetched after the hold, so no worker has touched it.
        ends = topics.end_offsets(MESSAGES, range(topics.describe(MESSAGES).partitions))
        control.submit(HoldAt(hold, ends))
        while control.sync().homes.hold == hold and count != len(ends):
            if workers_reached(store, topic.id, ends):
                count = len(ends)
            end_stale_hold(control)
            time.sleep(0.1)
    finally:
        changed = control.submit(SetHomes(hold, count))
    if not changed:
        raise Unavailable(
            "workers did not catch up in time, and homes are unchanged: try again when lag is low"
        )
    return count
