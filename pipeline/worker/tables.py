"""The Faust table that holds each owned device's series."""

from collections.abc import Iterator
from typing import Any, NoReturn

from faust import Table
from faust.stores.base import Store

from pipeline.state.memory import Memory


class SeriesStore(Store[str, Any]):
    """By `org/device`. Agents write to `memory` a batch at a time, never key by key."""

    memory = Memory()

    def reset_state(self) -> None:
        self.memory = Memory()

    async def on_rebalance(
        self, assigned: Any, revoked: Any, newly_assigned: Any, generation_id: int = 0
    ) -> None:
        self.reset_state()

    def __getitem__(self, key: str) -> Any:
        return self.memory.device(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.memory.devices())

    def __len__(self) -> int:
        return len(self.memory.devices())

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this table changes only with a committed batch")

    __setitem__ = __delitem__ = apply_changelog_batch = backup_partition = restore_backup = _refuse


class SeriesTable(Table[str, Any]):
    def _new_store(self) -> SeriesStore:
        return SeriesStore("memory://", self.app, self, table_name=self.name, loop=self.loop)
