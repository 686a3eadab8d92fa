"""Keep what one pass over a file has found for the next, on disk."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

import pyarrow as pa

T = TypeVar("T")


class Spool(Generic[T]):
    """Items to be read again in order, any number of times. `path` must be in a private folder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sizes: list[tuple[int, int]] = []
        path.touch()

    def __len__(self) -> int:
        return len(self._sizes)

    def append(self, item: T) -> None:
        plain = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        with self._path.open("ab") as file:
            self._sizes.append((file.write(pa.compress(plain, "lz4")), len(plain)))

    def __iter__(self) -> Iterator[T]:
        with self._path.open("rb") as file:
            for stored_bytes, plain_bytes in self._sizes:
                yield pickle.loads(pa.decompress(file.read(stored_bytes), plain_bytes, "lz4"))

    def discard(self) -> None:
        self._path.unlink()
