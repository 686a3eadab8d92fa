"""Read a time column, in the one way that fits the whole file."""

import re
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.columns import Ints
from pipeline.errors import Refused
from pipeline.importer.time_formats import DRESSINGS, ORDERS, RESPELLINGS, SPREADSHEET, formats_of
from pipeline.messages.limits import MIN_TIMESTAMP_MS

_SPREADSHEET_EPOCH_DAYS = 25_569
_DAY_US = 86_400_000_000
_UNITS_US = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3}
_UNIT_STARTS = MIN_TIMESTAMP_MS * np.array([1e-3, 1, 1e3, 1e6])
_COMPACT_DIGITS = [8, 12, 14]
# A spreadsheet that shows 1.70929E+12 has thrown the rest away.
_NUMBER = r"^(?:-?[0-9]+(?:[.,][0-9]+)?|[0-9]\.[0-9]{9,}[eE]\+?[0-9]+)$"
_END_OF_DAY = r"^(.*[ T_])24((?:[:.]?00){0,2}(?:\.0+)?(?:[^0-9.:].*)?)$"
_UNREAD = np.iinfo(np.int64).min
_YEAR_1000_US = -30_610_224_000_000_000
_MAX_FORMATS = 32
_ALL = "all"

_Formats = tuple[str | None, ...]


@dataclass
class Times:
    """A chunk's times, in each way that the file may turn out to mean them."""

    text: pl.Series
    written: dict[str, pl.Series] = field(default_factory=dict)
    """Microseconds by order of day and month."""
    zoned: pl.Series | bool = False
    number: pl.Series | None = None


class TimeColumn:
    """Call `survey` on every chunk, then `decide`, then `read`."""

    def __init__(self, time_format: str | None, heading: str, place: str) -> None:
        self._place = place
        self._is_spreadsheet = time_format == SPREADSHEET
        self._given = None if time_format in (None, SPREADSHEET, "%s") else time_format
        self._formats: dict[_Formats, int] = {}
        if self._given:
            given = re.sub("[.,:]%f", "%.f", self._given).replace("%z", "%#z")
            if re.search("%[Zf]", given) or not re.search("%[YyFDGc+]", given):
                raise Refused("--time-format needs a year and a mark before any %f, and takes %z but not %Z")
            self._formats[(given,) * len(ORDERS)] = 0
        stated = re.search(r"(dd?\W+mm?\W+yy)|(mm?\W+dd?\W+yy)|(yy\W+mm?\W+dd?)", heading, re.IGNORECASE)
        self._stated = ORDERS[stated.lastindex - 1] if stated and stated.lastindex else None
        self._ruled_out: dict[str, str] = {}
        self._differ: dict[tuple[str, str], str] = {}
        self._units = Counter[str]()
        self._first = ""
        self._order, self._unit = ORDERS[0], "seconds"
        self._described: list[str] = []

    def survey(self, column: pa.Array, line: Ints) -> Times:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            zoned = getattr(column.type, "tz", None) is not None
            moments = column.cast(pa.timestamp("us", "UTC" if zoned else None), safe=False)
            self._described = ["timestamps"]
            return Times(
                pl.Series([None] * len(line), dtype=pl.String),
                {_ALL: pl.Series(moments.cast(pa.int64()))},
                zoned,
            )
        text = pl.Series(column).cast(pl.String).replace("", None)
        if not self._first and len(filled := text.is_not_null().arg_true()):
            self._first = self._cite(text, line, filled[0])
        is_number = text.str.contains(_NUMBER).fill_null(False) & (self._given is None)
        times = self._written(text, ~is_number & text.is_not_null(), line)
        if is_number.any():
            times.number = text.set(~is_number, None).str.replace(",", ".", literal=True)
            size = np.searchsorted(_UNIT_STARTS, times.number.drop_nulls().cast(pl.Float64), side="right")
            self._units.update(dict(zip(_UNITS_US, np.bincount(size, minlength=5)[1:].tolist(), strict=True)))
            self._units["digits"] += _compact(times.number).count()
        return times

    def decide(self) -> str:
        """Settle the order of day and month, and the unit of numbers. Gives both in words."""
        used = [formats for formats, count in self._formats.items() if count]
        fitting = [order for order in ORDERS if order not in self._ruled_out]
        if not fitting:
            raise Refused(
                f"the dates are not all in one order: {self._ruled_out[ORDERS[0]]} cannot be day first, and "
                f"{self._ruled_out[ORDERS[1]]} cannot be month first. Give --time-format"
            )
        self._order = self._stated if self._stated in fitting else fitting[0]
        for other in fitting if self._stated not in fitting else []:
            if example := self._differ.get((self._order, other)):
                choices = [f"--time-format {self._shown(used, order)[0]!r} for {order}" for order in fitting]
                raise Refused(
                    f"day and month cannot be told apart in {example}: give {', or '.join(choices)}"
                )
        described = self._described + self._shown(used, self._order)
        if self._is_spreadsheet:
            self._unit = SPREADSHEET
            described.append("a spreadsheet's day numbers")
        elif self._units.total():
            self._unit = max(["digits", *_UNITS_US], key=self._units.__getitem__)
            described.append("YYYYMMDDhhmmss" if self._unit == "digits" else f"epoch {self._unit}")
        if not described:
            raise Refused(
                f"cannot read times such as {self._first}: give --time-format as strftime codes, or "
                f"--time-format {SPREADSHEET} for a spreadsheet's day numbers"
                if self._first
                else "the time column is empty"
            )
        return ", ".join(described)

    def read(self, times: Times) -> pl.DataFrame:
        """Microseconds in `us`, or null; `zoned` is false where they are the time on a local clock."""
        written = times.written.get(self._order, times.written.get(_ALL))
        frame = pl.DataFrame({"us": written}).with_columns(zoned=times.zoned)
        if times.number is None:
            return frame
        if self._unit == "digits":
            counted = _compact(times.number)
        elif self._unit == SPREADSHEET:
            days = times.number.cast(pl.Float64) - _SPREADSHEET_EPOCH_DAYS
            counted = ((days * _DAY_US / 1000).round() * 1000).cast(pl.Int64, strict=False)
        else:
            counted = (
                (times.number.cast(pl.Float64) * _UNITS_US[self._unit])
                .round()
                .clip(-1e18, 1e18)
                .cast(pl.Int64)
            )
            if self._unit == "nanoseconds":  # More digits than a double holds.
                counted = (times.number.cast(pl.Int64, strict=False) // 1000).fill_null(counted)
        is_epoch = counted.is_not_null() & (self._unit in _UNITS_US)
        return frame.with_columns(pl.col("us").fill_null(counted), pl.col("zoned") | is_epoch)

    def _written(self, text: pl.Series, wanted: pl.Series, line: Ints) -> Times:
        rows = np.flatnonzero(wanted.to_numpy())
        left = _rewritten(text.gather(rows), RESPELLINGS if self._given else RESPELLINGS | DRESSINGS)
        us = {order: np.full(len(text), _UNREAD) for order in ORDERS}
        zoned = np.zeros(len(text), bool)
        tried: set[_Formats] = set()
        while len(left) and (formats := self._next_formats(left, tried)):
            tried.add(formats)
            parsed = {each: _parse(left, each).fill_null(_UNREAD).to_numpy() for each in set(formats)}
            found = [parsed[each] for each in formats]
            if formats[-1] != formats[0]:  # 31/12/24 is not in 2031.
                found[-1] = np.where(found[-1] < time.time() * 1e6 + _DAY_US, found[-1], _UNREAD)
            read = np.maximum.reduce(found) != _UNREAD
            for order, moments in zip(ORDERS, found, strict=True):
                us[order][rows] = moments
            zoned[rows[read]] = bool(re.search("%[#:]?z|Z|UTC|GMT", formats[0] or ""))
            self._formats[formats] += int(read.sum())
            rows, left = rows[~read], left.filter(~read)

        if all(np.array_equal(us[order], us[ORDERS[0]]) for order in ORDERS):
            return Times(text, {_ALL: _or_null(us[ORDERS[0]])}, pl.Series(zoned))
        is_read = {order: us[order] != _UNREAD for order in ORDERS}
        readable = np.any(list(is_read.values()), axis=0)
        for order in ORDERS:
            if len(failed := np.flatnonzero(readable & ~is_read[order])):
                self._ruled_out.setdefault(order, self._cite(text, line, int(failed[0])))
            for other in ORDERS:
                if len(
                    differing := np.flatnonzero((us[order] != us[other]) & is_read[order] & is_read[other])
                ):
                    self._differ.setdefault((order, other), self._cite(text, line, int(differing[0])))
        return Times(text, {order: _or_null(us[order]) for order in ORDERS}, pl.Series(zoned))

    def _next_formats(self, left: pl.Series, tried: set[_Formats]) -> _Formats | None:
        """Formats that are known already, and then those that the remaining times suggest."""
        if self._formats.keys() <= tried and not self._given:
            looks = (left if self._formats else left.head(1)).str.replace_all("[0-9]", "1")
            if not self._formats and not formats_of(looks[0]):
                looks = left.str.replace_all("[0-9]", "1")
            for formats in filter(None, map(formats_of, looks.unique(maintain_order=True))):
                if len(self._formats) < _MAX_FORMATS:
                    self._formats.setdefault(formats, 0)
        return next((formats for formats in self._formats if formats not in tried), None)

    def _shown(self, used: list[_Formats], order: str) -> list[str]:
        """Formats as --time-format takes them, those that depend on the order first."""
        formats = [each[ORDERS.index(order)] for each in sorted(used, key=lambda each: each[0] == each[1])]
        return list(dict.fromkeys(each.replace("%.f", "").replace("%#z", "%z") for each in formats if each))

    def _cite(self, text: pl.Series, line: Ints, row: int) -> str:
        return f"{text[row][:40]!r} ({self._place} {line[row]})"


def _rewritten(text: pl.Series, rules: dict[str, str]) -> pl.Series:
    if text.str.contains("|".join(rules)).any():
        for pattern, plain in rules.items():
            text = text.str.replace_all(pattern, re.sub(r"\\(\d)", r"${\1}", plain))
    return text


def _or_null(us: Ints) -> pl.Series:
    return pl.Series(pa.array(us, mask=us == _UNREAD))


def _parse(text: pl.Series, time_format: str | None) -> pl.Series:
    if time_format is None:
        return pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    if re.search("%[HI]", time_format) and "%M" not in time_format:  # Polars takes no hour without a minute.
        text, time_format = text + " 0", time_format + " %M"
    lenient = re.sub(r"%S(?!%\.f|.?%f)", "%S%.f", time_format)

    def parsed(text: pl.Series) -> pl.Series:
        try:
            return text.str.to_datetime(lenient, time_unit="us", strict=False, cache=False).to_physical()
        except pl.exceptions.PolarsError as error:
            raise Refused(f"--time-format {time_format!r}: {str(error).splitlines()[0]}") from None

    us = parsed(text)
    if us.null_count() > text.null_count():
        rows = us.is_null().arg_true()
        if len(rows := rows.filter(text.gather(rows).str.contains(_END_OF_DAY))):
            us.scatter(rows, parsed(text.gather(rows).str.replace(_END_OF_DAY, "${1}00${2}")) + _DAY_US)
    return us.set(us < _YEAR_1000_US, None)  # %Y also takes two digits.


def _compact(number: pl.Series) -> pl.Series:
    """Times such as 202403011030, which would otherwise pass for milliseconds in 1976."""
    fits = number.str.len_bytes().is_in(_COMPACT_DIGITS) & number.str.contains("^(?:19|20)")
    return _parse(number.set(~fits.fill_null(False), None).str.pad_end(14, "0"), "%Y%m%d%H%M%S")
