"""Avro values that lie end to end, read in one call as the items of an array."""

import io
import json
from collections.abc import Iterable
from typing import Any

import fastavro
import pyarrow as pa
import pyruhvro


def array_of(count: int, items: Iterable[bytes | memoryview]) -> bytes:
    """`items` hold `count` encoded values between them."""
    fastavro.schemaless_writer(length := io.BytesIO(), "long", count)
    return b"".join([length.getvalue(), *items, b"\0"])


class ArrayReader:
    def __init__(self, items: Any) -> None:
        field = {"name": "items", "type": {"type": "array", "items": items}}
        self._schema = json.dumps({"type": "record", "name": "Items", "fields": [field]})

    def read(self, count: int, items: Iterable[bytes | memoryview]) -> pa.Array:
        """Raises `ValueError` if they are malformed. It checks no text, and ignores bytes left over."""
        return pyruhvro.deserialize_array([array_of(count, items)], self._schema).column(0).values
