"""The right answer, worked out from the traffic with none of Tidemark's or a peer's code."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.clock import SECOND_MS, now_ms
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store

_QUERY_SECONDS = 600  # A check reads whole views.
_EVENT = {"sender": pl.String, "key": pl.String, "ts": pl.Int64, "number": pl.Float64, "text": pl.String}


class WrongOutput(Exception):
    pass


def tabulate(batches: Iterable[pa.RecordBatch]) -> pl.DataFrame:
    """One row a message, in the order of arrival. `numbers` and `texts` have a field for each key."""

    def by_key(maps: pa.MapArray) -> pa.StructArray:
        keys = maps.keys.unique().to_pylist()
        return pa.StructArray.from_arrays([pc.map_lookup(maps, key, "first") for key in keys], keys)

    def rows(batch: pa.RecordBatch) -> pl.DataFrame:
        records = batch["records"].flatten()
        columns = {name: batch[name] for name in ("org", "device")} | {
            "ts": records.field("ts").cast("int64")
        }
        return pl.DataFrame(
            pa.table(columns | {name: by_key(records.field(name)) for name in ("numbers", "texts")})
        )

    messages = pl.concat(rows(batch) for batch in batches if len(batch))
    return messages.with_columns(sender=pl.format("{}/{}", "org", "device"))


def first_of_each(messages: pl.DataFrame, taken: Mapping[str, int]) -> pl.DataFrame:
    """What a peer has read, given how many messages it took from each sender."""
    place = pl.int_range(pl.len()).over("sender")
    return messages.filter(place < pl.col("sender").replace_strict(dict(taken), default=0))


class Answer:
    """For traffic in which every record has every key, and nothing is corrected or has expired."""

    def __init__(self, messages: pl.DataFrame, settings: Settings) -> None:
        flat = messages.unnest("numbers", "texts")
        self.readings = messages.filter(flat.select(pl.struct(pl.all()).is_first_distinct()).to_series())
        self._settings = settings
        newest_first = self.readings.sort("ts", descending=True).group_by("sender")
        self._views = {
            "latest": _events(newest_first.head(1)),
            "recent": _events(newest_first.head(settings.max_data)),
        }

    def check_state(self, peer: str, kept: int, series: Path) -> None:
        """`series` is the peer's own listing of its state."""
        _require(peer, "the number of records kept", kept, len(self.readings))
        listed = pl.read_csv(series, has_header=False, schema={"view": pl.String, **_EVENT})
        for view in self._views:
            self._compare(peer, view, listed.filter(view=view).drop("view"))

    def check_views(self, peer: str, deployed: Settings) -> None:
        store = Store(deployed.model_copy(update={"clickhouse_timeout": _QUERY_SECONDS}))
        (stored,) = store.rows("SELECT count() AS records FROM messages")
        _require(peer, "the number of records stored", stored["records"], len(self.readings))
        for view in self._views:
            events = store.table(f"""
                SELECT concat(org, '/', device) AS sender, key, toUnixTimestamp64Milli({view}.ts) AS ts,
                    number, if(number IS NULL, JSONExtractString(json), NULL) AS text
                FROM {view}
            """)
            self._compare(peer, view, pl.DataFrame(events))
        sums = self.readings["numbers"].struct.unnest().sum().row(0, named=True)
        for view in ("rollup_1m", "rollup_1h", "rollup_1d"):
            rows = store.rows(f"SELECT key, sum(count) AS points, sum(sum) AS total FROM {view} GROUP BY key")
            counts = {row["key"]: row["points"] for row in rows}
            _require(peer, f"the counts in {view}", counts, dict.fromkeys(sums, len(self.readings)))
            wrong = [row["key"] for row in rows if not math.isclose(row["total"], sums[row["key"]])]
            _require(peer, f"the keys with a wrong sum in {view}", wrong, [])

    def _compare(self, peer: str, view: str, given: pl.DataFrame) -> None:
        expected, given = self._views[view], given.sort("sender", "key", "ts")
        if given.equals(expected):
            return
        if expected["ts"].min() < now_ms() - self._settings.forget_time * SECOND_MS:
            raise WrongOutput(f"{peer} cannot be checked: the run took so long that the backlog is expiring")
        missing = expected.join(given, list(_EVENT), "anti", nulls_equal=True)
        raise WrongOutput(f"{peer}: `{view}` has {len(given)} rows for {len(expected)}, and lacks {missing}")


def _events(readings: pl.DataFrame) -> pl.DataFrame:
    def long(column: str, value: str) -> pl.DataFrame:
        wide = readings.select("sender", "ts", column).unnest(column)
        return wide.unpivot(index=["sender", "ts"], variable_name="key", value_name=value)

    events = pl.concat([long("numbers", "number"), long("texts", "text")], how="diagonal")
    return events.select(*_EVENT).sort("sender", "key", "ts")


def _require(peer: str, what: str, given: object, expected: object) -> None:
    if given != expected:
        raise WrongOutput(f"{peer}: {what} should be {expected}, not {given}")
