"""Turn the times of a local clock into UTC, also across clock changes."""

import re
from collections.abc import Iterable
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import polars as pl

from pipeline.errors import Refused

_OFFSET = r"([-+])(\d\d?)(?::?(\d\d))?"
_HOUR_US = 3_600_000_000


class LocalClock:
    def __init__(self, timezone: str | None, heading: str) -> None:
        stated = re.search(f"(?:UTC|GMT) ?{_OFFSET}", heading)
        self.name = timezone or (stated[0] if stated else "UTC")
        self.is_assumed = not timezone and not stated
        self._offset_us: int | None = None
        self._second_time = np.empty(0, np.int64)
        if fixed := re.fullmatch(f"(?:UTC|GMT)? ?{_OFFSET}", self.name):
            self._offset_us = int(fixed[1] + "1") * (int(fixed[2]) * 60 + int(fixed[3] or 0)) * 60_000_000
        elif self.name.upper() in ("UTC", "Z"):
            self._offset_us = 0
        else:
            try:
                ZoneInfo(self.name)
                self._in_zone(pl.Series([0]), "earliest")
            except (ZoneInfoNotFoundError, ValueError, OSError, pl.exceptions.PolarsError):
                raise Refused(f"--timezone {self.name!r} is not like Europe/Berlin or +02:00") from None

    def settle_repeated_hours(self, chunks: Iterable[pl.DataFrame], place: str) -> list[str]:
        """When clocks go back an hour comes twice. A series is in the second once its own time steps back.

        Each chunk has the columns `us`, `zoned`, `line` and `series`.
        """
        if self._offset_us is not None:
            return []
        repeated, direction = [], 0
        for chunk in chunks:
            local = chunk.filter(~pl.col("zoned"))
            direction += local.select(pl.col("us").diff().over("series").sign().sum()).item()
            repeated.append(
                local.filter(self._in_zone(local["us"], "earliest") != self._in_zone(local["us"], "latest"))
            )
        if not len(rows := pl.concat(repeated)):
            return []
        night = (pl.col("us") + 12 * _HOUR_US) // (24 * _HOUR_US)
        rows = (rows if direction >= 0 else rows.reverse()).with_columns(night=night)
        rows = rows.with_columns(back=(pl.col("us").diff() < 0).fill_null(False).over("series", "night"))
        steps_back, seen_before = pl.col("back").sum(), ~pl.col("us").is_first_distinct()
        rows = rows.with_columns(
            second=pl.when(steps_back == 1)
            .then(pl.col("back").cum_sum() > 0)
            .otherwise(seen_before & ((steps_back > 1) | (pl.len() == 2)))
            .over("series", "night"),
            sure=((steps_back == 1) | ((pl.len() == 2) & seen_before.any())).over("series", "night"),
        )
        self._second_time = rows.filter("second")["line"].to_numpy()
        note = f"{len(rows):,} times are in an hour that comes twice: the file's order says which is meant."
        if len(unsure := rows.filter(~pl.col("sure"))):
            note += (
                f" For {len(unsure):,} it cannot, from {place} {unsure['line'].min()!s}: "
                "these are taken to be in the first of the two, unless they repeat a time."
            )
        return [note]

    def to_utc(self, times: pl.DataFrame) -> pl.Series:
        """Epoch microseconds, or null for a time that the clock skipped."""
        if self._offset_us is not None:
            utc = times["us"] - self._offset_us
        else:
            which = (
                pl.when(pl.col("line").is_in(self._second_time))
                .then(pl.lit("latest"))
                .otherwise(pl.lit("earliest"))
            )
            utc = self._in_zone(times["us"].set(times["zoned"], None), times.select(which).to_series())
        return times["us"].zip_with(times["zoned"], utc)

    def _in_zone(self, us: pl.Series, which: str | pl.Series) -> pl.Series:
        moments = us.cast(pl.Datetime("us"))
        return moments.dt.replace_time_zone(self.name, ambiguous=which, non_existent="null").to_physical()  # type: ignore[arg-type]
