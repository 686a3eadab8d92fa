"""The `flatten` block: `{"ENERGY": {"Power": 41.7}}` becomes `{"ENERGY.Power": 41.7}`."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy, encoded, offsets_of, spans
from pipeline.flows.pausing import Pausable, pieces
from pipeline.flows.work import Work
from pipeline.messages import json_text
from pipeline.messages.checks import name_faults
from pipeline.messages.limits import MAX_NAME_BYTES
from pipeline.messages.points import Points

_JSON_BYTES_A_STEP = 64 << 10

# Members stay as they were written, so no number is rounded on the way.
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Leaves(NamedTuple):
    """The values within some objects. `counts` and `nulls` have an entry for each object."""

    counts: Ints
    nulls: Ints
    paths: pa.Array
    values: pa.RecordBatch


def flatten(work: Work, active: Mask, place: str) -> Pausable[None]:
    """Arrays and empty objects are values, and stay whole."""
    is_object = as_numpy(pc.starts_with(work.others.value, "{")) & active[work.others.record]
    if not is_object.any():
        return
    objects, rows = work.others.filter(is_object), work.rows[active]
    work.others = work.others.filter(~is_object)

    which, distinct = encoded(objects.value)
    leaves = yield from _leaves_of(distinct, rows)
    work.skipped += np.bincount(objects.record, leaves.nulls[which], work.size).astype(np.int32)
    work.fail_crowded(np.bincount(objects.record, leaves.counts[which], work.size).astype(np.int64), place)
    counts = leaves.counts[which] * ~work.failed[objects.record]
    leaf = spans(offsets_of(leaves.counts)[which], counts)
    record, parent = np.repeat(objects.record, counts), np.repeat(objects.key, counts)

    yield rows
    suffix, suffixes = encoded(leaves.paths)
    pair, pairs = encoded(pa.array(parent.astype(np.int64) * len(suffixes) + suffix[leaf]))
    yield rows
    parents, tails = np.divmod(as_numpy(pairs), max(len(suffixes), 1))
    name, names = encoded(
        pc.binary_join_element_wise(work.keys.names.take(parents), suffixes.take(tails), "")
    )
    name = name[pair]
    key = (yield from work.keys.add(names, rows))[name]
    yield rows
    for faulty, _, problem in name_faults(names):
        if faulty.any():
            yield from work.fail_keys(record[faulty[name]], key[faulty[name]], place, problem)

    yield rows
    number = as_numpy(leaves.values["number"].cast(pa.float64()))[leaf]
    other = np.isnan(number)
    work.add(
        [Points(record[~other], key[~other], pa.array(number[~other]))],
        [Points(record[other], key[other], leaves.values["text"].take(leaf[other]))],
        place,
    )
    yield rows
    held = [work.pairs(p.record, p.key)[active[p.record]] for p in (work.numbers, work.others)]
    yield from work.fail_repeated(np.concatenate(held), place)


def _leaves_of(objects: pa.Array, rows: Ints) -> Pausable[_Leaves]:
    counts, nulls = np.zeros((2, len(objects)), np.int64)
    paths, values = [], []
    for part in pieces(as_numpy(pc.binary_length(objects)), _JSON_BYTES_A_STEP):
        yield rows
        found = [list(_leaves(text, "")) for text in objects[part].view(pa.binary()).to_pylist()]
        kept = [[leaf for leaf in each if leaf[1] != b"null"] for each in found]
        counts[part] = list(map(len, kept))
        nulls[part] = list(map(len, found)) - counts[part]
        paths.append(pa.array([path for each in kept for path, _ in each], pa.string()))
        values.append(json_text.inspect(pa.array([text for each in kept for _, text in each], pa.string())))
    yield rows
    return _Leaves(counts, nulls, pa.concat_arrays(paths), pa.concat_batches(values))


def _leaves(text: bytes, path: str) -> Iterator[tuple[str, bytes]]:
    members = _members(text) if text.startswith(b"{") else None
    if not members:
        yield path, text
        return
    for name, value in members.items():
        # A path that is too long is refused anyway; cutting it keeps it from being copied for every leaf.
        yield from _leaves(bytes(value), f"{path}.{name}"[: MAX_NAME_BYTES + 1])
