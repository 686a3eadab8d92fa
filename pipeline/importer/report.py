"""An import in words. Text from the file is always quoted, so it cannot pass for terminal codes."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from pipeline.importer.names import listed
from pipeline.importer.reading import Reading
from pipeline.store.receipts import Receipt

SHOWN_REFUSALS = 100
_SHOWN_NOTES = 40


def description(reading: Reading) -> Iterator[str]:
    yield f"Format   {reading.format}, {_count(reading.rows, 'row')}"
    zone = f", in {reading.timezone}" if reading.timezone else ""
    yield f"Time     {' and '.join(map(repr, reading.time_columns))}, as {reading.time_format}{zone}"
    if reading.first_ts and reading.last_ts:
        yield f"Range    {_moment(reading.first_ts)} to {_moment(reading.last_ts)} UTC"
    if reading.device_column:
        yield f"Device   {_count(reading.devices, 'device')}, named in {reading.device_column!r}"
    else:
        yield f"Device   {reading.device!r}"
    if reading.key_column:
        yield f"Keys     named in {reading.key_column!r}, with their values in {reading.value_column!r}"
    for label, kind in (("Numbers", "number"), ("Booleans", "boolean"), ("Text", "text"), ("JSON", "JSON")):
        if keys := [key for key, counts in reading.keys.items() if kind in counts]:
            yield f"{label:9}{listed(keys)}"
    yield from (f"Note     {note}" for note in reading.notes[:_SHOWN_NOTES])
    if len(reading.notes) > _SHOWN_NOTES:
        yield f"Note     --json gives {len(reading.notes) - _SHOWN_NOTES:,} more notes."
    for line, reason, detail in islice(reading.refused(), SHOWN_REFUSALS):
        yield f"Refused  {reading.place} {line}: {detail} ({reason})"
    if reading.refused_rows > SHOWN_REFUSALS:
        yield f"Refused  {reading.refused_rows - SHOWN_REFUSALS:,} more: --refused FILE lists them all"


def totals(reading: Reading, outcome: Receipt) -> dict[str, int]:
    return {
        "stored_records": outcome.stored_records,
        "stored_points": outcome.stored_points,
        "duplicates": outcome.duplicates,
        "skipped": reading.skipped_values + outcome.skipped,
        "refused": reading.refused_rows + outcome.refused,
    }


def forecast(reading: Reading) -> str:
    return (
        f"Dry run: would send {_count(reading.records, 'record')} with {_count(reading.points, 'point')}; "
        f"{_count(reading.skipped_values, 'value')} skipped, {_count(reading.refused_rows, 'row')} refused."
    )


def summary(reading: Reading, outcome: Receipt) -> Iterator[str]:
    total = totals(reading, outcome)
    yield (
        f"Stored {_count(outcome.stored_records, 'record')} with {_count(outcome.stored_points, 'point')}; "
        f"{_count(outcome.duplicates, 'duplicate')}, {_count(total['skipped'], 'value')} skipped, "
        f"{_count(total['refused'], 'row')} refused."
    )
    if outcome.skipped:
        yield f"The plan's max_keys kept out {_count(outcome.skipped, 'value')} of new keys."
    if outcome.refused:
        yield f"Workers refused {_count(outcome.refused, 'row')}: `tidemark dead-letters` says why."
    if unsaved := reading.records - outcome.stored_records - outcome.duplicates - outcome.refused:
        yield f"Not saved as telemetry, by the flow or the key cap: {_count(unsaved, 'record')}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _moment(ts_ms: int) -> str:
    return f"{datetime.fromtimestamp(ts_ms // 1000, UTC):%Y-%m-%d %H:%M:%S}"
