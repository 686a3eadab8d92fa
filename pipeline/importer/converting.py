"""The second pass: surveyed rows become messages, or are refused as a worker would refuse them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy
from pipeline.control.coverage import Ages, coverage
from pipeline.importer import packing
from pipeline.importer.chunks import RefusedRow
from pipeline.importer.local_time import LocalClock
from pipeline.importer.names import listed, lookalikes
from pipeline.importer.reading import Reading
from pipeline.importer.survey import Survey, Surveyed
from pipeline.importer.typed import JSON_NUMBER
from pipeline.messages.checks import check
from pipeline.messages.limits import MAX_MESSAGE_BYTES, Reason
from pipeline.store.levels import Retention

_ENVELOPE_BYTES = 1024
"""Room for the organisation, the device and the receipt."""
_TYPE_NAMES = {"numbers": "number", "booleans": "boolean", "texts": "text", "json": "JSON"}


class Converter:
    """Fills in a `Reading`."""

    def __init__(
        self,
        reading: Reading,
        survey: Survey,
        clock: LocalClock,
        org: str,
        retention: Retention,
        now_ms: int,
    ) -> None:
        self._reading = reading
        self._survey = survey
        self._clock = clock
        self._org = org
        self._retention = retention
        self._now_ms = now_ms
        self._keys = pa.array(survey.keys, pa.string())
        self._counts = {name: np.zeros(len(self._keys), np.int64) for name in _TYPE_NAMES}
        self._numbers_in_text = np.zeros(len(self._keys), np.int64)
        self._devices: dict[str, None] = {}
        self._without_history = self._too_old = self._finer_than_ms = 0

    def add(self, rows: Surveyed) -> None:
        self._reading.rows += len(rows.line) + len(rows.refused)
        if len(rows.line):
            self._convert(rows)
        self._reading.refused_rows += len(rows.refused)
        self._reading.refusals.append(sorted(rows.refused))

    def _convert(self, rows: Surveyed) -> None:
        for texts in rows.values.maps["texts"]:
            numeric = as_numpy(pc.match_substring_regex(texts.value, JSON_NUMBER))
            self._numbers_in_text += np.bincount(texts.key[numeric], minlength=len(self._keys))
        self._survey.types.convert(rows.cells, rows.values)
        good = np.ones(len(rows.line), bool)
        ts = self._timestamps(rows, good)
        records, size = packing.records_of(ts, rows.values, self._keys)
        self._check(rows, good, records, size, ts)
        sent = good & self._count(rows, good, ts)

        self._reading.empty_rows += int(np.count_nonzero(good & ~sent))
        if len(chosen := np.flatnonzero(sent)):
            order, group = packing.by_device(rows.device.take(chosen))
            chosen = chosen[order]
            # A file of whole messages keeps them apart: each has its own kind and metadata.
            starts = packing.message_starts(
                group if rows.envelopes is None else rows.line[chosen], size[chosen]
            )
            envelopes = None if rows.envelopes is None else rows.envelopes.take(chosen[starts])
            devices = rows.device.take(chosen[starts])
            self._devices.update(dict.fromkeys(devices.unique().to_pylist()))
            messages = packing.messages_of(self._org, devices, records.take(chosen), starts, envelopes)
            self._reading.messages.append(messages)

    def finish(self) -> None:
        reading = self._reading
        for name, counts in self._counts.items():
            for key in np.flatnonzero(counts).tolist():
                reading.keys.setdefault(self._keys[key].as_py(), {})[_TYPE_NAMES[name]] = int(counts[key])
        reading.devices = len(self._devices)
        if empty := [name for name in self._survey.keys if name not in reading.keys]:
            reading.notes.append(f"No values in {listed(empty)}.")
        if quoted := self._keys.filter(self._numbers_in_text > 0).to_pylist():
            reading.notes.append(
                f"Numbers written as text stay text in {listed(quoted)}. --number converts them."
            )
        for kind, names in (("devices", self._devices), ("keys", reading.keys)):
            if alike := lookalikes(names):
                reading.notes.append(f"These look alike, and are different {kind}: {listed(alike)}.")
        reading.keys = {name: reading.keys[name] for name in self._survey.keys if name in reading.keys}
        if reading.timezone and self._clock.is_assumed:
            reading.notes.append("Times have no offset, so UTC is assumed. --timezone names another zone.")
        if self._finer_than_ms:
            reading.notes.append(f"{self._finer_than_ms:,} of the times lose their part of a millisecond.")
        if self._without_history:
            reading.notes.append(
                f"Text, booleans and JSON older than raw retention ({self._retention.days('raw')} days) only "
                "reach the latest values: "
                f"there will be no history for {self._without_history:,} of the values."
            )
        if self._too_old:
            reading.notes.append(
                f"Rows older than the plan's {self._retention.retention_days} days are refused: "
                f"{self._too_old:,} here."
            )

    def _timestamps(self, rows: Surveyed, good: Mask) -> Ints:
        times = self._survey.times.read(rows.times).with_columns(line=rows.line)
        utc = self._clock.to_utc(times)
        text, unread = rows.times.text, times["us"].is_null().to_numpy()
        _refuse(rows, good, unread & text.is_null().to_numpy(), Reason.INVALID, "the row has no time")
        for faulty, detail in (
            (unread, "cannot be read as a time"),
            (utc.is_null().to_numpy(), f"does not exist in {self._clock.name}: the clocks went forward"),
        ):
            cells = text.filter(faulty & good).str.head(40)
            _refuse(
                rows, good, faulty, Reason.INVALID, [f"{cell or 'the time'!r} {detail}" for cell in cells]
            )
        if not times["zoned"].filter(good).all():
            self._reading.timezone = self._clock.name
        ms, finer = np.divmod(utc.fill_null(0).to_numpy(), 1000)
        self._finer_than_ms += int(np.count_nonzero(finer))
        return np.asarray(ms)

    def _check(self, rows: Surveyed, good: Mask, records: pa.StructArray, size: Ints, ts: Ints) -> None:
        each = np.arange(len(records))
        alone = packing.messages_of(self._org, rows.device, records, each)
        for row, _, reason, detail in check(alone, np.full(len(each), self._now_ms)).refused:
            if good[row]:
                good[row] = False
                rows.refused.append(RefusedRow(int(rows.line[row]), reason, detail))
        too_large = size > MAX_MESSAGE_BYTES - _ENVELOPE_BYTES
        _refuse(rows, good, too_large, Reason.TOO_LARGE, f"the row is over {MAX_MESSAGE_BYTES >> 20} MiB")
        if self._retention.retention_days:
            too_old = good & _is_telemetry(rows) & self._ages(ts).uncovered
            self._too_old += int(np.count_nonzero(too_old))
            _refuse(
                rows,
                good,
                too_old,
                Reason.TOO_OLD,
                f"older than the plan's {self._retention.retention_days} days",
            )

    def _ages(self, ts: Ints) -> Ages:
        return coverage(ts, [self._retention], 0, self._now_ms)

    def _count(self, rows: Surveyed, good: Mask, ts: Ints) -> Mask:
        """Add the good rows to the totals, and give the rows that have a value."""
        reading, has_value = self._reading, np.zeros(len(good), bool)
        past_raw = good & _is_telemetry(rows) & self._ages(ts).old
        for name, parts in rows.values.maps.items():
            for points in parts:
                has_value[points.record] = True
                key = points.key[good[points.record]]
                self._counts[name] += np.bincount(key, minlength=len(self._keys))
                reading.points += len(key)
                if name != "numbers":
                    self._without_history += int(np.count_nonzero(past_raw[points.record]))
        reading.skipped_values += rows.values.skipped
        if len(sent := ts[good & has_value]):
            reading.records += len(sent)
            reading.first_ts = int(sent.min(initial=reading.first_ts or sent[0]))
            reading.last_ts = int(sent.max(initial=reading.last_ts or sent[0]))
        return has_value


def _is_telemetry(rows: Surveyed) -> Mask:
    if rows.envelopes is None:
        return np.ones(len(rows.line), bool)
    return as_numpy(pc.equal(rows.envelopes.field("kind"), "telemetry"))


def _refuse(rows: Surveyed, good: Mask, faulty: Mask, reason: Reason, details: str | list[str]) -> None:
    lines = rows.line[faulty & good].tolist()
    texts = [details] * len(lines) if isinstance(details, str) else details
    rows.refused += [RefusedRow(line, reason, text) for line, text in zip(lines, texts, strict=True)]
    good &= ~faulty
