"""History of any size, as a stream of columns in order of device and time."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from pipeline.clock import HOUR_MS
from pipeline.errors import Refused, Unavailable
from pipeline.store.clickhouse import Store
from pipeline.store.devices import presences
from pipeline.store.reading import END_OF_TIME_MS, in_range, of_keys
from pipeline.store.sql.deletions import NOT_DELETED
from pipeline.store.sql.key_lists import NUMBER_COLUMNS, keys_of, unmarked
from pipeline.store.sql.plans import kept
from pipeline.store.sql.records import records
from pipeline.store.sql.rollups import FIGURES, buckets
from pipeline.store.sql.state import DEVICE, WITH_LIMITS
from pipeline.store.views import NUMBER_MAP, OTHER_MAP, SHOWN_RAW

_TIME = pa.timestamp("ms", "UTC")
RAW = pa.schema(
    {
        "device": pa.string(),
        "ts": _TIME,
        "numbers": pa.map_(pa.string(), pa.float64()),
        "others": pa.map_(pa.string(), pa.string()),
    }
)
ROLLUP = pa.schema(
    {"device": pa.string(), "ts": _TIME, "key": pa.string(), "sum": pa.float64(), "count": pa.int64()}
    | dict.fromkeys(("min", "max", "last", "avg"), pa.float64())
)

_BATCH_BYTES = 8 << 20
_BLOCK_ROWS = 2048  # A merge in order holds a block of every part.
# An organisation is read some devices at a time, so that no query sorts all of it before its first byte.
_QUERY_BYTES = 256 << 20
_DEVICES_GROWTH, _MOST_DEVICES = 8, 100_000
_SETTINGS = {
    "max_bytes_before_external_group_by": 256 << 20,
    "max_bytes_before_external_sort": 256 << 20,
    "max_bytes_ratio_before_external_group_by": 0,
    "max_bytes_ratio_before_external_sort": 0,
    "output_format_arrow_compression_method": "none",
    "output_format_arrow_string_as_string": 1,
}
_RAW_COLUMNS = [DEVICE, "ts", "revision", "age", "number_keys", *NUMBER_COLUMNS, "other_keys", "other_values"]


@dataclass(frozen=True)
class Selection:
    org: str
    level: str = "raw"
    device: str | None = None
    """None for all of the organisation's."""
    keys: Sequence[str] = ()
    """Empty for all."""
    from_ms: int = 0
    to_ms: int = END_OF_TIME_MS

    def __post_init__(self) -> None:
        if self.from_ms > self.to_ms:
            raise Refused("`from` is after `to`")

    @property
    def schema(self) -> pa.Schema:
        return RAW if self.level == "raw" else ROLLUP


def batches(store: Store, selection: Selection) -> Generator[pa.RecordBatch, None, None]:
    """Raw rows of one device and time come in order of arrival. An answer that is cut short raises."""
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for block in _blocks(store, selection):
        held.append(block)
        if (held_bytes := held_bytes + block.nbytes) >= _BATCH_BYTES:
            yield _joined(held, selection.schema)
            held, held_bytes = [], 0
    if held:
        yield _joined(held, selection.schema)


def raw_keys(store: Store, selection: Selection) -> list[str]:
    """The keys that the selected raw rows hold, sorted."""
    sql = f"""
        {WITH_LIMITS} SELECT DISTINCT arrayJoin({keys_of(unmarked("concat(number_keys, other_keys)"))}) AS key
        FROM (SELECT DISTINCT number_keys, other_keys FROM {_raw_rows(_within(selection))}) ORDER BY key
    """
    keys: list[str] = store.table(sql, _parameters(selection))["key"].to_pylist()
    return keys


def has_hours_before(store: Store, selection: Selection, before_ms: int, hours_kept_from_ms: int) -> bool:
    """Whether the selection touches an hour that has numbers, and that ended by `before_ms`."""
    parameters = _parameters(selection)
    first_ms = max(parameters["from"] // HOUR_MS * HOUR_MS, hours_kept_from_ms)
    last_ms = min(parameters["to"] - 1, before_ms - HOUR_MS)
    hours = replace(selection, level="hour")
    sql = f"{_rollup_query(hours, _within(hours), 'NULL')} LIMIT 1"
    return first_ms <= last_ms and bool(store.rows(sql, parameters | {"from": first_ms, "to": last_ms + 1}))


def _joined(blocks: list[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    return pa.concat_batches(blocks).rename_columns(schema.names).cast(schema)


def _blocks(store: Store, selection: Selection) -> Iterator[pa.RecordBatch]:
    after: str | None = ""
    devices = _DEVICES_GROWTH
    while after is not None:
        upto = None if selection.device is not None else _device_after(store, selection.org, after, devices)
        where = _within(selection) + " AND device > {after:String}"
        if upto is not None:
            where += " AND device <= {upto:String}"
        sql = (_raw_query if selection.level == "raw" else _rollup_query)(selection, where)
        size, parameters = 1, _parameters(selection) | {"after": after, "upto": upto or ""}
        block_rows = _raw_block_rows(store, where, parameters) if selection.level == "raw" else _BLOCK_ROWS
        for block in _streamed(store, sql, parameters, block_rows):
            size += block.nbytes
            yield block
        after, devices = (
            upto,
            max(1, min(devices * _DEVICES_GROWTH, _MOST_DEVICES, devices * _QUERY_BYTES // size)),
        )


def _device_after(store: Store, org: str, after: str, count: int) -> str | None:
    following = presences(store, org, "", after, count)
    return following[-1].device if len(following) == count else None


def _raw_block_rows(store: Store, where: str, parameters: dict[str, Any]) -> int:
    """ClickHouse limits a block only by its rows, and one row can take a megabyte."""
    values = "countSubstrings(number_keys, '\\n') + length(other_values)"
    sql = (
        f"{WITH_LIMITS} SELECT max(byteSize(other_values) + 64 * ({values})) AS bytes FROM {_raw_rows(where)}"
    )
    widest: int = store.rows(sql, parameters)[0]["bytes"]
    return min(_BLOCK_ROWS, _BATCH_BYTES // (widest + 1) + 1)


def _streamed(
    store: Store, sql: str, parameters: dict[str, Any], block_rows: int
) -> Iterator[pa.RecordBatch]:
    # Once its answer has begun, ClickHouse tells of a failure by appending text, which is not Arrow.
    broken = Unavailable("ClickHouse failed in the middle of its answer: its log has the cause")
    with store.stream(
        f"{sql} FORMAT ArrowStream", parameters, **_SETTINGS, max_block_size=block_rows
    ) as answer:
        try:
            yield from filter(len, pa.ipc.open_stream(answer))
        except (pa.ArrowInvalid, OSError) as error:
            raise broken from error
        if not answer.closed and answer.read(1):
            raise broken


def _raw_rows(where: str) -> str:
    return f"({records(_RAW_COLUMNS, where)}) WHERE {SHOWN_RAW}"


def _raw_query(selection: Selection, where: str) -> str:
    numbers, others, wanted = NUMBER_MAP, OTHER_MAP, ""
    if selection.keys:
        numbers, others = (
            f"mapFilter((key, value) -> {of_keys(selection.keys)}, {each})" for each in (numbers, others)
        )
        wanted = "AND length(numbers) + length(others) > 0"
    # Only one incarnation of a device is shown. Naming it lets the rows be read in the tables' own order.
    return f"""
        {WITH_LIMITS} SELECT device, ts, {numbers} AS numbers, {others} AS others
        FROM {_raw_rows(where)} {wanted} ORDER BY {DEVICE}, ts, revision
    """


def _rollup_query(selection: Selection, where: str, order: str = "device, start, key") -> str:
    return f"""
        {WITH_LIMITS} SELECT device, toDateTime64(start, 3, 'UTC') AS ts, key, {FIGURES}
        FROM ({buckets(selection.level, where, by_place=False)})
        WHERE {of_keys(selection.keys)} AND {kept(selection.level, "start")} AND {NOT_DELETED}
        ORDER BY {order}
    """


def _within(selection: Selection) -> str:
    where = f"org = {{org:String}} AND {in_range(selection.level)}"
    return where if selection.device is None else where + " AND device = {device:String}"


def _parameters(selection: Selection) -> dict[str, Any]:
    start, end = (min(max(ms, 0), END_OF_TIME_MS) for ms in (selection.from_ms, selection.to_ms))
    names = {"org": selection.org, "device": selection.device or "", "keys": list(selection.keys)}
    return names | {"from": start, "to": end}
