"""What a worker asks the store while it decides a batch. Devices are given in the columns of `DEVICE`."""

import pyarrow as pa

from pipeline.clock import DAY_MS, HOUR_MS
from pipeline.store.clickhouse import Store
from pipeline.store.sql.devices import RANKED_MS, latest_values
from pipeline.store.sql.key_lists import EACH_VALUE, NUMBER_COLUMNS, unmarked
from pipeline.store.sql.records import IN_HEAD, records
from pipeline.store.sql.state import COMMITTED, DEVICE, NEW, WITH

_GIVEN_DEVICES = f"({DEVICE}) IN (SELECT {DEVICE} FROM given)"
_TS_RANGE = "ts BETWEEN fromUnixTimestamp64Milli({first:Int64}) AND fromUnixTimestamp64Milli({last:Int64})"
# The test of `ts` alone is far cheaper than the one after it.
_AT_GIVEN_TIMES = f"""
    {_TS_RANGE} AND ts IN (SELECT ts FROM given) AND ({DEVICE}, ts) IN (SELECT {DEVICE}, ts FROM given)
"""
_LATEST = f"""
    ({latest_values(_GIVEN_DEVICES, f"({DEVICE}, key) IN (SELECT {DEVICE}, key FROM given)")}) AS stored
    JOIN given USING ({DEVICE}, key)
"""


class Lookups:
    def __init__(self, store: Store) -> None:
        self._store = store

    def newest_timestamps(self, devices: pa.Table) -> pa.Table:
        """`row` and `ts`, for each of the given devices that has a stored record."""
        return self._store.table(
            f"""
            {WITH} SELECT row, ts FROM (
                SELECT {DEVICE}, max(ms) AS ts FROM (
                    SELECT {DEVICE}, toUnixTimestamp64Milli(ts) AS ms FROM head
                    WHERE kind = 'reading' AND {NEW} AND {_GIVEN_DEVICES}
                    UNION ALL
                    SELECT {DEVICE}, {RANKED_MS} FROM latest_values WHERE {_GIVEN_DEVICES}
                ) GROUP BY {DEVICE}
            ) AS stored JOIN given USING ({DEVICE})
            """,
            given=devices,
        )

    def latest_sizes(self, series: pa.Table) -> pa.Table:
        """`row` and the `size` of the text that `latest_values` would give."""
        return self._store.table(
            f"{WITH} SELECT row, toInt64(length(text)) AS size FROM {_LATEST}", given=series
        )

    def latest_values(self, series: pa.Table) -> pa.Table:
        """`row`, `ts`, `value` and `text`, for each given device and `key` that has a latest value."""
        return self._store.table(f"{WITH} SELECT row, ms AS ts, value, text FROM {_LATEST}", given=series)

    def records_at(self, asked: pa.Table) -> pa.Table:
        """The stored records that share a device and `ts` with the given ones.

        Those whose `fingerprint` is not asked about come as one row a timestamp, with none. A record that is
        `summarised` can no longer be corrected.
        """
        return self._store.table(
            f"""
            {WITH} SELECT {DEVICE}, ts,
                if(held.fingerprint IN (SELECT fingerprint
                FROM given), held.fingerprint, NULL) AS fingerprint,
                max(revision) AS revision, toBool(max(summarised)) AS summarised
            FROM ({records([DEVICE, "ts", "revision", "fingerprint", "summarised"], _AT_GIVEN_TIMES)}) AS held
            GROUP BY ALL
            """,
            _range_of(asked),
            given=asked,
        )

    def values_at(self, points: pa.Table) -> pa.Table:
        """What the given series hold at `ts`: `row`, `revision`, `is_number` and the value's `hash`.

        That is a number's bits, or the XXH3 of a JSON text.
        """
        columns = [
            DEVICE,
            "ts",
            "revision",
            f"{unmarked('number_keys')} AS keys",
            *NUMBER_COLUMNS,
            "other_keys",
        ]
        held = records([*columns, "other_values"], _AT_GIVEN_TIMES)
        hashed = "if(text = '', reinterpretAsUInt64(value + 0.), xxh3(text))"
        return self._store.table(
            f"""
            {WITH} SELECT row, revision, is_number, hash FROM (
                SELECT {DEVICE}, ts, key, max(held.revision) AS revision,
                    toBool(argMax(text = '', held.revision)) AS is_number, argMax({hashed},
                    held.revision) AS hash
                FROM (SELECT *, keys AS number_keys FROM ({held})) AS held {EACH_VALUE}
                WHERE ({DEVICE}, ts, key) IN (SELECT {DEVICE}, ts, key FROM given) GROUP BY {DEVICE}, ts, key
            ) AS stored JOIN given USING ({DEVICE}, ts, key)
            """,
            _range_of(points),
            given=points,
        )

    def forgetful_hours(self, hours: pa.Table, now_ms: int) -> list[int]:
        """The `row` of each given hour that has received more numbers than its raw rows still account for.

        A row counts only while its TTL is over a day away, which leaves compaction the time to read it.
        One in the head counts only if a compaction that is under way has put it in the stored hour.
        """
        in_hours = (
            f"{_TS_RANGE} AND ({DEVICE}, toStartOfHour(ts)) IN (SELECT {DEVICE}, toDateTime(ts) FROM given)"
        )
        lasting = "toUInt32(toDate(ts)) + kept_days >= {today:UInt32}"
        numbers = "sum(countSubstrings(encoded_number_keys, '\\n'))"
        known = f"{DEVICE}, toStartOfHour(ts) AS hour, {numbers} AS numbers"
        bounds = _range_of(hours)
        rows = self._store.table(
            f"""
            {WITH} SELECT row FROM given WHERE ({DEVICE}, toDateTime(ts)) IN (
                SELECT {DEVICE}, hour FROM (
                    SELECT {known}, segment, 0 AS received FROM head
                    WHERE {IN_HEAD} AND {in_hours} GROUP BY ALL
                    UNION ALL
                    SELECT {known}, 0, 0 FROM raw_records
                    WHERE {COMMITTED} AND {in_hours} AND {lasting} GROUP BY {DEVICE}, hour
                    UNION ALL
                    SELECT {DEVICE}, ts, 0, compaction, received FROM hour_rollups FINAL WHERE {in_hours}
                ) GROUP BY ALL HAVING sum(received) > arraySum(
                    (count, at, last) -> count * (at <= last), groupArray(numbers), groupArray(segment),
                    arrayWithConstant(count(), maxIf(segment, received > 0))
                )
            )
            """,
            {"first": bounds["first"], "last": bounds["last"] + HOUR_MS - 1, "today": now_ms // DAY_MS},
            given=hours,
        )
        result: list[int] = rows["row"].to_pylist()
        return result


def _range_of(rows: pa.Table) -> dict[str, int]:
    ts = rows["ts"].cast(pa.int64()).to_numpy()
    return {"first": int(ts.min()), "last": int(ts.max())}
