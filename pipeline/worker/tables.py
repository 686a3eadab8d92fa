"""The Faust table that holds each owned device's series."""

from collections.abc import Iterator
from typing import Any, NoReturn, cast

import pyarrow as pa
from faust import Table
from faust.stores.base import Store

from pipeline.clock import now_ms
from pipeline.settings import Settings
from pipeline.state.memory import Memory


class SeriesStore(Store[str, Any]):
    """Windows by `org/device`. Agents write to `memory` a batch at a time, never key by key."""

    memory: Memory

    def reset_state(self) -> None:
        settings: Settings = cast(Any, self.app.conf).tidemark
        self.memory = Memory(settings.max_data, settings.forget_time)

    async def on_rebalance(
        self, assigned: Any, revoked: Any, newly_assigned: Any, generation_id: int = 0
    ) -> None:
        self.reset_state()

    def __getitem__(self, key: str) -> pa.Table:
        return self.memory.recent(key, now_ms())

    def __contains__(self, key: object) -> bool:
        return key in self.memory.devices()

    def __iter__(self) -> Iterator[str]:
        return iter(self.memory.devices())

    def __len__(self) -> int:
        return len(self.memory.devices())

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this table changes only with a committed batch")

    __setitem__ = __delitem__ = apply_changelog_batch = backup_partition = restore_backup = _refuse


class SeriesTable(Table[str, Any]):
    def _new_store(self) -> SeriesStore:
        store = SeriesStore("memory://", self.app, self, table_name=self.name, loop=self.loop)
        store.reset_state()
        return store
