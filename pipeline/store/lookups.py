"""What a worker asks the store while it decides a batch. Devices are named by `org`, `device` and `life`."""

import pyarrow as pa

from pipeline.clock import HOUR_MS
from pipeline.store.clickhouse import Store
from pipeline.store.levels import RAW_DAYS

_TS_RANGE = "ts BETWEEN fromUnixTimestamp64Milli({first:Int64}) AND fromUnixTimestamp64Milli({last:Int64})"
_LATEST = """(
    SELECT * FROM latest_values FINAL
    WHERE (org, device, life, key_id) IN (SELECT org, device, life, key_id FROM given)
) AS stored JOIN given USING (org, device, life, key_id)"""


class Lookups:
    def __init__(self, store: Store) -> None:
        self._store = store

    def newest_timestamps(self, devices: pa.Table) -> pa.Table:
        """`row` and `ts`, for each of the given devices that has a stored record."""
        return self._store.table(
            """
            SELECT row, ts FROM (
                SELECT org, device, life, toInt64(bitShiftRight(max(rank), 21)) AS ts FROM latest_values
                WHERE (org, device, life) IN (SELECT org, device, life FROM given) GROUP BY org, device, life
            ) AS stored JOIN given USING (org, device, life)
            """,
            given=devices,
        )

    def latest_sizes(self, series: pa.Table) -> pa.Table:
        """`row` and the `size` of the text that `latest_values` would give."""
        return self._store.table(f"SELECT row, toInt64(length(text)) AS size FROM {_LATEST}", given=series)

    def latest_values(self, series: pa.Table) -> pa.Table:
        """`row`, `ts`, `value` and `text`, for each given device and `key_id` that has a latest value."""
        return self._store.table(
            f"SELECT row, toInt64(bitShiftRight(rank, 21)) AS ts, value, text FROM {_LATEST}", given=series
        )

    def records_at(self, records: pa.Table) -> pa.Table:
        """The stored records that share a device and `ts` with the given ones.

        Those whose `fingerprint` is not asked about come folded into one row a timestamp, with none.
        """
        held = f"""
            SELECT org, device, life, ts, revision, fingerprint FROM %s
            PREWHERE {_TS_RANGE} AND ts IN (SELECT ts FROM given) -- Far cheaper than the next test.
            WHERE (org, device, life, ts) IN (SELECT org, device, life, ts FROM given)
        """
        return self._store.table(
            f"""
            SELECT org, device, life, ts,
                if(held.fingerprint IN (SELECT fingerprint FROM given), held.fingerprint, NULL)
                    AS fingerprint,
                max(revision) AS revision
            FROM ({held % "raw"} UNION ALL {held % "old_fingerprints"}) AS held
            GROUP BY ALL
            """,
            _range_of(records),
            given=records,
        )

    def forgetful_hours(self, hours: pa.Table, now_ms: int) -> list[int]:
        """The `row` of each given hour that counts more numbers than its live fingerprints account for."""
        in_hours = f"""
            {_TS_RANGE}
            AND (org, device, life, toStartOfHour(ts))
                IN (SELECT org, device, life, toDateTime(ts) FROM given)
        """
        bounds = _range_of(hours)
        rows = self._store.table(
            f"""
            WITH fromUnixTimestamp64Milli({{now:Int64}}) - toIntervalDay({RAW_DAYS}) AS horizon
            SELECT row FROM given WHERE (org, device, life, toDateTime(ts)) IN (
                SELECT org, device, life, toStartOfHour(held.ts) AS hour FROM (
                    SELECT org, device, life, toDateTime(ts) AS ts, toInt64(points) AS numbers
                    FROM hours WHERE {in_hours}
                    UNION ALL
                    -- The extra day lets a load that straddles the horizon finish.
                    SELECT org, device, life, toDateTime(ts), -toInt64(length(number_ids))
                    FROM raw WHERE {in_hours} AND ts > horizon - INTERVAL 1 DAY
                    UNION ALL
                    SELECT org, device, life, toDateTime(ts), -toInt64(numbers)
                    FROM old_fingerprints FINAL WHERE {in_hours} AND arrived_at > horizon
                ) AS held
                GROUP BY ALL HAVING sum(numbers) > 0
            )
            """,
            {"first": bounds["first"], "last": bounds["last"] + HOUR_MS - 1, "now": now_ms},
            given=hours,
        )
        result: list[int] = rows["row"].to_pylist()
        return result


def _range_of(rows: pa.Table) -> dict[str, int]:
    ts = rows["ts"].cast(pa.int64()).to_numpy()
    return {"first": int(ts.min()), "last": int(ts.max())}
