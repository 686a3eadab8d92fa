"""History of any size, as a stream of columns in order of device and time."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.clock import HOUR_MS
from pipeline.errors import Refused, Unavailable
from pipeline.store.clickhouse import Store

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

_ROLLUP_VIEWS = {"minute": "rollup_1m", "hour": "rollup_1h", "day": "rollup_1d"}
END_OF_TIME_MS = 2**32 * 1000 - 1000
_BATCH_BYTES = 8 << 20
_BLOCK_ROWS = 2048  # A merge in order holds a block of every part.
# An organisation is read some devices at a time, so that no query sorts all of it before its first byte.
_QUERY_BYTES = 256 << 20
_DEVICES_GROWTH = 8
_SETTINGS = {
    "max_bytes_before_external_group_by": 256 << 20,
    "max_bytes_before_external_sort": 256 << 20,
    "max_bytes_ratio_before_external_group_by": 0,
    "max_bytes_ratio_before_external_sort": 0,
    "output_format_arrow_compression_method": "none",
    "output_format_arrow_string_as_string": 1,
}
_KEY_IDS = "SELECT id FROM keys WHERE org = {org:String} AND key IN {keys:Array(String)}"
_NAMES = "WITH (SELECT (groupArray(id), groupArray(key)) FROM keys WHERE org = {org:String}) AS names"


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
        {_NAMES}
        SELECT DISTINCT arrayJoin(arrayConcat(
            arrayMap(id -> transform(id, names.1, names.2, ''), groupUniqArrayArray(number_ids)),
            CAST(groupUniqArrayArray(other_keys), 'Array(String)')
        )) AS key
        FROM kept_raw WHERE {_within(selection)} ORDER BY key
    """
    keys: list[str] = store.table(sql, _parameters(selection))["key"].to_pylist()
    return keys


def has_hours_before(store: Store, selection: Selection, before_ms: int, hours_kept_from_ms: int) -> bool:
    """Whether the selection touches an hour that has numbers, and that ended by `before_ms`."""
    sql = f"""
        SELECT 1 FROM hours
        WHERE org = {{org:String}} {"" if selection.device is None else "AND device = {device:String}"}
            AND ts >= toDateTime(intDiv({{first:Int64}}, 1000))
            AND ts <= toDateTime(intDiv({{last:Int64}}, 1000))
            AND (org, device, life) NOT IN (SELECT * FROM ended_lives)
            {f"AND key_id IN ({_KEY_IDS})" if selection.keys else ""}
        LIMIT 1
    """
    parameters = _parameters(selection)
    first_ms = max(parameters["from"] // HOUR_MS * HOUR_MS, hours_kept_from_ms)
    last_ms = min(parameters["to"] - 1, before_ms - HOUR_MS)
    return first_ms <= last_ms and bool(store.rows(sql, parameters | {"first": first_ms, "last": last_ms}))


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
        after, devices = upto, max(1, min(devices * _DEVICES_GROWTH, devices * _QUERY_BYTES // size))


def _device_after(store: Store, org: str, after: str, count: int) -> str | None:
    sql = """
        SELECT device FROM devices WHERE org = {org:String} AND device > {after:String}
        ORDER BY device LIMIT 1 OFFSET {skipped:UInt64}
    """
    rows = store.rows(sql, {"org": org, "after": after, "skipped": count - 1})
    return rows[0]["device"] if rows else None


def _raw_block_rows(store: Store, where: str, parameters: dict[str, Any]) -> int:
    """ClickHouse limits a block only by its rows, and one row can take a megabyte."""
    sql = f"""
        SELECT max(byteSize(other_values) + 64 * (length(number_ids) + length(other_values))) AS bytes
        FROM kept_raw WHERE {where}
    """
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


def _raw_query(selection: Selection, where: str) -> str:
    numbers = "mapFromArrays(arrayMap(id -> transform(id, names.1, names.2, ''), number_ids), number_values)"
    others = "mapFromArrays(CAST(other_keys, 'Array(String)'), other_values)"
    if selection.keys:
        wanted = "mapFilter((key, value) -> key IN {keys:Array(String)}, %s)"
        numbers, others = wanted % numbers, wanted % others
        where += " AND length(numbers) + length(others) > 0"
    # A device has one life in the view. Naming it lets the rows be read in the table's own order.
    return f"""
        {_NAMES}
        SELECT device, ts, {numbers} AS numbers, {others} AS others
        FROM kept_raw WHERE {where} ORDER BY org, device, life, ts, revision
    """


def _rollup_query(selection: Selection, where: str) -> str:
    if selection.keys:
        where += " AND key IN {keys:Array(String)}"
    return f"""
        SELECT device, toDateTime64(ts, 3, 'UTC') AS start, key, sum, count, min, max, last, avg
        FROM {_ROLLUP_VIEWS[selection.level]} WHERE {where} ORDER BY device, ts, key
    """


def _within(selection: Selection) -> str:
    where = """
        org = {org:String}
        AND ts >= fromUnixTimestamp64Milli({from:Int64}) AND ts < fromUnixTimestamp64Milli({to:Int64})
    """
    return where if selection.device is None else where + " AND device = {device:String}"


def _parameters(selection: Selection) -> dict[str, Any]:
    start, end = (min(max(ms, 0), END_OF_TIME_MS) for ms in (selection.from_ms, selection.to_ms))
    names = {"org": selection.org, "device": selection.device or "", "keys": list(selection.keys)}
    return names | {"from": start, "to": end}
