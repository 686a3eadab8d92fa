"""Keep what one pass over a file has found for the next, on disk."""

import io
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

T = TypeVar("T")


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """Row and key numbers are most of a chunk's bytes, and need few of their 64 bits."""
        if isinstance(item, np.ndarray) and item.dtype == np.int64 and item.size and item.min() >= 0:
            return np.asarray, (item.astype(np.min_scalar_type(item.max())), np.int64)
        return NotImplemented


class Spool(Generic[T]):
    """Items to be read again in order, any number of times. `path` must be in a private folder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._items = 0
        path.touch()

    def __len__(self) -> int:
        return self._items

    def append(self, item: T) -> None:
        arrays: list[pickle.PickleBuffer] = []
        _Pickler(rest := io.BytesIO(), 5, buffer_callback=arrays.append).dump(item)
        parts = [rest.getbuffer(), *(array.raw() for array in arrays)]
        with self._path.open("ab") as file:
            pickle.dump([(pa.compress(part, "lz4"), len(part)) for part in parts], file, 5)
        self._items += 1

    def __iter__(self) -> Iterator[T]:
        with self._path.open("rb") as file:
            for _ in range(self._items):
                rest, *arrays = (pa.decompress(part, size, "lz4") for part, size in pickle.load(file))
                yield pickle.loads(rest, buffers=arrays)

    def discard(self) -> None:
        self._path.unlink()
