"""JSON Lines and JSON arrays. Each value keeps the text that it has in the file."""

import io
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, repeat
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, as_numpy, encoded, offsets_of, owners, spans
from pipeline.errors import Refused
from pipeline.importer import duckdb_connection
from pipeline.importer.chunks import CHUNK_BYTES, STEP_ROWS, Chunk, Entries, RefusedRow, Source
from pipeline.importer.names import TIME, VALUES, plain_name
from pipeline.importer.options import Options
from pipeline.messages.limits import Reason

_MAX_ITEM_BYTES = 32 << 20
_CACHED_OBJECTS = 128  # So few stay in the processor's cache until they are taken apart.
_END = b"\0"  # JSON cannot hold it.
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
# Numbers stay as they are written, and as bytes so that none equals a text.
_decode_pairs = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode
).raw_decode
_TEXT_OR_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_OPEN_LIST = re.compile(
    r'\{[^\[]*"\s*:\s*\[\s*\{[^\]]*\},'
)  # A wrapper, with its first row on the same line.
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")


def is_json(head: str) -> bool:
    """Whether text starts as JSON, also after a comment or a line that was cut."""
    return bool(re.match(r'(?:[^"\n]*\n|.*\}\s*\n)?\s*(?:\{\s*["}]|\[\s*(?:[\[{]|\]\s*$))', head))


def read_json(path: Path, head: str, options: Options, scratch: Path) -> Source:
    starts = [line.strip() for line in islice(filter(str.strip, head.split("\n")), 3)]
    whole = sum(line.startswith("{") and line.endswith(("}", "},")) for line in starts)
    is_array = starts[0].startswith("[")
    goes_on = starts[0].endswith(("[", "{")) or _OPEN_LIST.fullmatch(starts[0])
    if whole and len(starts) > 1 and not is_array and not goes_on:
        return Source("JSON Lines", "line", _line_chunks(path, options))
    if not starts[0].startswith(("[", "{")):
        raise Refused(f"the file is not valid JSON: it starts with {starts[0][:40]!r}")
    with (
        path.open(encoding=options.encoding) as file,
        (scratch / "items.json").open("w", encoding="utf-8") as copy,
    ):
        shutil.copyfileobj(file, copy)
    return Source("JSON", "item", _item_chunks(Path(copy.name), is_array))


def _chunk_of_objects(texts: Sequence[str], line: Ints, progress: float) -> Chunk:
    members, faults = _members(texts)
    refused = [RefusedRow(int(line[row]), Reason.UNDECODABLE, fault) for row, fault in faults.items()]
    nested = members.called(VALUES)
    if faults:
        nested &= ~np.isin(members.row, list(faults))
    nested[nested] = as_numpy(pc.starts_with(members.value.take(np.flatnonzero(nested)), "{"))
    values, inner_faults = _members(members.value.take(np.flatnonzero(nested)).to_pylist())
    outer = members.row[nested]
    refused += [RefusedRow(int(line[outer[at]]), Reason.UNDECODABLE, why) for at, why in inner_faults.items()]

    sound = np.ones(len(texts), bool)
    sound[[*faults, *outer[list(inner_faults)]]] = False
    row = np.cumsum(sound) - 1
    members = members.filter(~nested & sound[members.row])
    values = values.filter(sound[outer[values.row]])
    return Chunk(
        line[sound],
        progress,
        members=members._replace(row=row[members.row]),
        json_values=[values._replace(row=row[outer[values.row]])],
        refused=refused,
    )


def _members(texts: Sequence[str]) -> tuple[Entries, dict[int, str]]:
    """The members of each object, and what is wrong with the texts that are no object or repeat a name."""
    faults: dict[int, str] = {}
    forms = defaultdict[tuple[str, ...], int](count().__next__)  # Most objects have the same names.
    form: list[int] = []
    values: list[bytes] = []
    for first in range(0, len(texts), _CACHED_OBJECTS):
        objects = _objects(texts[first : first + _CACHED_OBJECTS], first, faults)
        form += map(forms.__getitem__, map(tuple, objects))
        values.append(_END.join([*chain.from_iterable(map(dict.values, objects)), b""]))
    codes, distinct = encoded(pa.array(list(chain.from_iterable(forms)), pa.string()))
    widths, chosen = np.fromiter(map(len, forms), np.int64), np.array(form, np.int64)
    name = codes.astype(np.int32)[spans(offsets_of(widths)[chosen], widths[chosen])]
    names = pa.DictionaryArray.from_arrays(name, distinct)
    members = Entries(owners(widths[chosen]), names, _texts(ended := b"".join(values)))
    for row in _rows_with_lost_members(texts, members, ended):
        if row not in faults and (fault := _repeat_in(texts[row])):
            faults[row] = fault
    return members, faults


def _rows_with_lost_members(texts: Sequence[str], members: Entries, values: bytes) -> list[int]:
    """The decoder keeps a repeated name's last value. Colons that no member accounts for give that away."""
    whole = "".join(texts).encode()
    in_names = as_numpy(pc.count_substring(members.name.dictionary, ":"))
    expected = len(members.row) + _colons(values)
    if in_names.any():
        if _ESCAPED_COLON.search(whole):
            return list(range(len(texts)))
        expected += int(in_names.take(as_numpy(members.name.indices)).sum())
    if _colons(whole) == expected:
        return []
    each = (
        1 + in_names.take(as_numpy(members.name.indices)) + as_numpy(pc.count_substring(members.value, ":"))
    )
    found = np.fromiter(map(str.count, texts, repeat(":")), np.int64)
    return list(map(int, np.flatnonzero(found != np.bincount(members.row, each, len(texts)))))


def _colons(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(":")))


def _repeat_in(text: str) -> str | None:
    """What is wrong with an object that gives one name different values."""
    try:
        pairs, _ = _decode_pairs(text, text.index("{"))
    except (ValueError, RecursionError) as error:
        return f"not a JSON object: {error}"
    first: dict[str, object] = {}
    for name, value in pairs:
        if first.setdefault(name, value) != value:
            return f"the object gives {name[:60]!r} more than one value"
    return None


def _objects(texts: Sequence[str], first: int, faults: dict[int, str]) -> list[dict[str, msgspec.Raw]]:
    objects: list[dict[str, msgspec.Raw]] = []
    decoded = map(_decode_object, texts)
    while len(objects) < len(texts):
        try:
            objects.extend(decoded)
        except (msgspec.DecodeError, RecursionError):
            try:
                # Files that were joined each bring their mark, and loggers end lines with a comma.
                text = texts[len(objects)].removeprefix("\ufeff").rstrip().removesuffix(",")
                # Python's own `json` writes NaN and Infinity, which are no value.
                finite = _TEXT_OR_NOT_FINITE.sub(lambda found: found[1] or "null", text)
                objects.append(_decode_object(finite))
            except (msgspec.DecodeError, RecursionError) as error:
                faults[first + len(objects)] = f"not a JSON object: {error}"
                objects.append({})
    return objects


def _texts(ended: bytes) -> pa.Array:
    """JSON values that are each followed by `_END`, as a column and on one line each."""
    ends = np.flatnonzero(np.frombuffer(ended, np.uint8) == ord(_END))
    offsets = np.append(0, ends - np.arange(len(ends))).astype(np.int32)
    data = pa.py_buffer(ended.translate(None, _END))
    values = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), data)
    if b"\n" in ended:
        indented = pc.match_substring(values, "\n")
        compact = [msgspec.json.format(text, indent=-1) for text in values.filter(indented).to_pylist()]
        values = pc.replace_with_mask(values, indented, pa.array(compact))
    return values


def _line_chunks(path: Path, options: Options) -> Iterator[Chunk]:
    size, first = path.stat().st_size, 1
    with path.open("rb") as raw, io.TextIOWrapper(raw, options.encoding) as file:
        while lines := file.readlines(CHUNK_BYTES):
            filled = np.flatnonzero(~np.fromiter(map(str.isspace, lines), bool))
            texts = list(map(lines.__getitem__, filled.tolist()))
            yield _chunk_of_objects(texts, first + filled, raw.tell() / size)
            first += len(lines)


def _chunks_of_items(steps: Iterator[tuple[list[str], float]]) -> Iterator[Chunk]:
    """Number objects that come a few at a time, each lot with the share of the file that is read."""
    texts: list[str] = []
    first, size = 1, 0
    for step, progress in steps:
        texts += step
        size += sum(map(len, step))
        if size >= CHUNK_BYTES:
            yield _chunk_of_objects(texts, first + np.arange(len(texts)), progress)
            texts, first, size = [], first + len(texts), 0
    yield _chunk_of_objects(texts, first + np.arange(len(texts)), 1)


def _item_chunks(path: Path, is_array: bool) -> Iterator[Chunk]:
    def steps() -> Iterator[tuple[list[str], float]]:
        size, read = path.stat().st_size, 0
        query = "SELECT json::VARCHAR FROM read_json_objects(?, format = ?, maximum_object_size = ?)"
        with duckdb_connection.connect() as connection:
            arguments = [str(path), "array" if is_array else "unstructured", _MAX_ITEM_BYTES]
            for (items,) in connection.sql(query, params=arguments).to_arrow_reader(STEP_ROWS):
                is_alone = not is_array and not read and len(items) == 1
                read += items.nbytes
                texts = items.drop_null().to_pylist()
                if is_alone:
                    texts = _unwrapped(texts[0])
                elif pc.any(pc.starts_with(items, "[")).as_py():  # Home Assistant gives a list an entity.
                    texts = [row for text in texts for row in (_items(text) if text[0] == "[" else [text])]
                yield texts, min(read / size, 1)

    try:
        yield from _chunks_of_items(steps())
    except (duckdb.InvalidInputException, OSError, msgspec.DecodeError) as error:
        if "maximum_object_size" in str(error):
            raise Refused(f"one JSON value is over {_MAX_ITEM_BYTES >> 20} MiB: use JSON Lines") from None
        cause = str(error).splitlines()[0].replace(f' in file "{path}"', "").split("Error: ", 1)[-1]
        cause = cause.replace("input length is 0", "a value is missing, or a comma follows the last one")
        raise Refused(f"the file is not valid JSON: {cause}") from None


def _items(array: str | msgspec.Raw) -> list[str]:
    return [str(item, "utf-8") for item in _decode_array(array)]


def _unwrapped(document: str) -> list[str]:
    """The rows in an API's answer: `{"rows": [...]}`, or ThingsBoard's lists by key or by device."""
    members, faults = _members([document])
    if faults or any(plain_name(name) in TIME for name in members.name.to_pylist()):
        return [document]
    lists = {
        name: _items(value)
        for name, value in zip(members.name.to_pylist(), members.value.to_pylist(), strict=True)
        if _LIST_OF_OBJECTS.match(value[:1000].encode())
    }
    rows: list[str] = []
    for name, items in lists.items():
        names = set(_members(items[:1])[0].name.to_pylist())
        if names == {"ts", "value"}:
            label = "key"
        elif len(lists) == 1:
            return items
        elif names == {"ts", "values"}:
            label = "device"
        else:
            raise Refused(
                f"the JSON holds several lists ({', '.join(lists)}): save the one with the readings"
            )
        start = f'{{"{label}":{msgspec.json.encode(name).decode()},'
        rows += [start + item[1:] for item in items]
    return rows or [document]
