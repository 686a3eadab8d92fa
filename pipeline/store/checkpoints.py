"""How far each partition of the messages topic is committed."""

from typing import TypeAlias

import msgspec

from pipeline.store.clickhouse import Store
from pipeline.store.sql.accounts import checkpoints
from pipeline.store.sql.state import WITH

Taken: TypeAlias = dict[int, tuple[int, int]]
"""For each partition that forwards to this one: the generation and place of the last message taken."""


class Checkpoint(msgspec.Struct, frozen=True):
    topic_id: str = ""
    generation: int = 0
    """Rises whenever Kafka starts to use the partition's offsets over again."""
    offset: int = 0
    """The next to read."""
    newest_ms: int = 0
    """The latest time that Kafka stamped on anything before `offset`."""
    taken: Taken = {}
    behind: dict[str, "Checkpoint"] = {}
    """Organisations whose flows have come only this far. Their later messages are counted, and no more."""
    within: int = 0
    """For an organisation that is behind: how many messages of the envelope at `offset` are done."""
    schemas: dict[int, tuple[str, ...]] = {}
    """For an organisation that is behind: the writers' schemas by id, which the registry may lose."""
    starts: int = 0
    """How many worker processes have started here, with messages waiting, and got no further."""

    @property
    def settled(self) -> "Checkpoint":
        """How far every organisation has come."""
        return min(self.behind.values(), key=lambda point: point.offset, default=self)


def load_checkpoints(store: Store) -> dict[int, Checkpoint]:
    rows = store.rows(f"{WITH} {checkpoints()}")
    return {row["partition"]: msgspec.json.decode(row["note"], type=Checkpoint) for row in rows}
