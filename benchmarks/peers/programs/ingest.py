"""Batched inserts into Tidemark's head, which all its views read.

The peers and the ceiling all make rows of `READINGS`. Only `payload_of` knows what the table wants of them.
"""

from collections.abc import Iterable

import clickhouse_connect
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from clickhouse_connect.driver import Client

READINGS = pa.schema(
    {
        "org": pa.string(),
        "device": pa.string(),
        "ts": pa.timestamp("ms", "UTC"),
        "fingerprint": pa.uint64(),
        "is_recent": pa.bool_(),
        "encoded_number_keys": pa.dictionary(pa.int32(), pa.string()),
        "numbers": pa.list_(pa.float64()),
        "encoded_other_keys": pa.dictionary(pa.int32(), pa.string()),
        "other_values": pa.list_(pa.string()),
        "moves_latest": pa.bool_(),
    }
)
_CONSTANTS = {
    "segment": pa.scalar(1, pa.uint32()),  # The first, since nothing is compacted while a peer runs.
    "kind": pa.scalar(1, pa.int8()),  # 'reading'
}
_NUMBER_COLUMNS = 8
_SETTINGS = {"async_insert": 0, "insert_deduplicate": 0, "max_threads": 1, "max_insert_threads": 1}


def key_list(keys: Iterable[str]) -> str:
    return "".join(f"{key}\n" for key in keys)


def connect(url: str) -> Client:
    return clickhouse_connect.get_client(dsn=url, compress=False, autogenerate_session_id=False)


def payload_of(readings: pa.Table) -> bytes:
    """The columns of `head`, sorted as it is, which saves ClickHouse more than it costs."""
    rows = readings.sort_by([(name, "ascending") for name in ("org", "device", "ts")])
    numbers, moves_latest = rows["numbers"], rows["moves_latest"].cast(pa.int8())
    rows = rows.drop_columns(["numbers", "moves_latest"]).append_column("moves_latest", moves_latest)
    for place in range(_NUMBER_COLUMNS):  # The standard message has as many.
        rows = rows.append_column(f"number_{place + 1}", pc.list_element(numbers, place))
    for name, value in _CONSTANTS.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows.combine_chunks())
    return sink.getvalue().to_pybytes()


def insert(client: Client, payload: bytes) -> None:
    client.raw_insert("head", pa.ipc.open_stream(payload).schema.names, payload, _SETTINGS, "ArrowStream")


class Inserter:
    def __init__(self, url: str, batch_rows: int) -> None:
        self._client, self._batch_rows = connect(url), batch_rows
        self._rows: list[tuple] = []
        self._layouts: dict[tuple, tuple] = {}
        self._newest_rows: dict[tuple, int] = {}

    def add(
        self, message: dict, record: dict, keys: bytes, fingerprint: bytes, recent: bool, moved: bool
    ) -> None:
        org, device, numbers = message["org"], message["device"], record["numbers"]
        plain = record["booleans"] | record["texts"]
        others = [*map(msgspec.json.encode, plain.values()), *record["json"].values()]
        if not (layout := self._layouts.get((keys, len(numbers)))):
            names = [*plain, *record["json"]]
            layout = self._layouts[keys, len(numbers)] = key_list(numbers), key_list(names)
        if moved:  # Only the last move in a batch needs to reach the table of latest values.
            self._newest_rows[org, device, keys] = len(self._rows)
        number_keys, other_keys = layout
        head = org, device, record["ts"], int.from_bytes(fingerprint), recent
        self._rows.append((*head, number_keys, [*numbers.values()], other_keys, others))
        if len(self._rows) >= self._batch_rows:
            self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        moves_latest = [False] * len(self._rows)
        for row in self._newest_rows.values():
            moves_latest[row] = True
        columns = [*zip(*self._rows, strict=True), moves_latest]
        insert(self._client, payload_of(pa.table(columns, schema=READINGS)))
        self._rows, self._newest_rows = [], {}
