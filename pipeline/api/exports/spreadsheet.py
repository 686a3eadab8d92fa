"""CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.api.texts import as_bytes, grouped, joined, of_doubles, to_arrow
from pipeline.columns import as_numpy, encoded, offsets_of, owners, run_starts, stable_order
from pipeline.errors import Unavailable

MAX_KEYS = 16_382
"""With the device and the time, as many columns as a spreadsheet has."""

_CELLS_AT_ONCE = 8 << 20


def header(names: Sequence[str]) -> bytes:
    return (",".join(_cells(pa.array(names)).to_pylist()) + "\n").encode()


def raw_lines(rows: pa.RecordBatch, keys: pa.Array) -> Iterator[bytes]:
    """A column for each of `keys`. The work follows the points; an empty cell costs only its comma."""
    step = _CELLS_AT_ONCE // (len(keys) + 1)
    for start in range(0, len(rows), step):
        yield _wide(pa.concat_batches([rows.slice(start, step)]), keys)


def rollup_lines(rows: pa.RecordBatch) -> bytes:
    figures = [_numbers(rows[name]) for name in rows.schema.names[3:]]
    cells = [_cells(rows["device"]), _times(rows["ts"]), _cells(rows["key"]), *figures]
    return as_bytes(joined(pc.binary_join_element_wise(*cells, ","), "\n"))


def _wide(rows: pa.RecordBatch, keys: pa.Array) -> bytes:
    numbers, others = rows["numbers"], rows["others"]
    found = pc.index_in(pa.concat_arrays([numbers.keys, others.keys]), keys)
    if found.null_count:
        raise Unavailable("a new key was stored during the export, and has no column: export again")
    row = np.concatenate([owners(np.diff(as_numpy(maps.offsets))) for maps in (numbers, others)])
    order = stable_order(row * len(keys) + as_numpy(found))
    row, column = row[order], as_numpy(found)[order] + 1
    cells = pa.concat_arrays([_numbers(numbers.items), _values(others.items)]).take(order)

    gaps = column - np.where(run_starts(row), 0, np.roll(column, 1))
    last_column = np.zeros(len(rows), np.int64)
    np.maximum.at(last_column, row, column)
    offsets = offsets_of(np.bincount(row, minlength=len(rows)))
    return as_bytes(
        joined(
            _cells(rows["device"]),
            ",",
            _times(rows["ts"]),
            grouped(offsets, joined(pc.binary_repeat(",", gaps), cells), ""),
            pc.binary_repeat(",", len(keys) - last_column),
            "\n",
        )
    )


def _numbers(numbers: pa.Array) -> pa.Array:
    return to_arrow(pl.Series(of_doubles(numbers)).str.strip_suffix(".0"))


def _times(times: pa.Array) -> pa.Array:
    plain = times.cast(pa.timestamp("ms")).cast(pa.string())
    return joined(pc.replace_substring(plain, " ", "T"), "Z")


def _values(json_texts: pa.Array) -> pa.Array:
    """A text is shown as itself, and any other value as its JSON, which no spreadsheet would run."""
    codes, distinct = encoded(json_texts)
    is_text = pc.starts_with(distinct, '"')
    texts = pl.Series(pc.if_else(is_text, distinct, '""')).str.json_decode(pl.String)
    return _quoted(pc.if_else(is_text, _defused(to_arrow(texts)), distinct)).take(codes)


def _cells(texts: pa.Array) -> pa.Array:
    codes, distinct = encoded(texts)
    return _quoted(_defused(distinct)).take(codes)


def _defused(texts: pa.Array) -> pa.Array:
    """A spreadsheet takes text that starts with one of these for a formula, even in quotes."""
    return pc.if_else(pc.match_substring_regex(texts, r"^[=+\-@\t\r\n]"), joined("'", texts), texts)


def _quoted(texts: pa.Array) -> pa.Array:
    """Empty text is quoted too, which tells it from no value."""
    needs_quotes = pc.match_substring_regex(texts, r'^$|[",;\t\r\n]')
    return pc.if_else(needs_quotes, joined('"', pc.replace_substring(texts, '"', '""'), '"'), texts)
