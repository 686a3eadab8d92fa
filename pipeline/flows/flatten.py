"""The `flatten` block: `{"ENERGY": {"Power": 41.7}}` becomes `{"ENERGY.Power": 41.7}`."""

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Mask, as_numpy, encoded, offsets_of, spans
from pipeline.flows.work import Work
from pipeline.messages import json_text
from pipeline.messages.checks import name_faults
from pipeline.messages.limits import MAX_NAME_BYTES
from pipeline.messages.points import Points

# Members stay as they were written, so no number is rounded on the way.
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def flatten(work: Work, active: Mask, place: str) -> None:
    """Arrays and empty objects are values, and stay whole."""
    is_object = as_numpy(pc.starts_with(work.others.value, "{")) & active[work.others.record]
    if not is_object.any():
        return
    objects = work.others.filter(is_object)
    work.others = work.others.filter(~is_object)

    which, distinct = encoded(objects.value)
    leaves = [list(_leaves(text, "")) for text in distinct.view(pa.binary()).to_pylist()]
    counts = np.array(list(map(len, leaves)))
    suffix, suffixes = encoded(pa.array([path for each in leaves for path, _ in each], pa.string()))
    values = json_text.inspect(pa.array([text for each in leaves for _, text in each], pa.string()))

    leaf = spans(offsets_of(counts)[which], counts[which])
    record, parent = np.repeat(objects.record, counts[which]), np.repeat(objects.key, counts[which])
    is_null = as_numpy(values["null"])[leaf]
    work.skipped += np.bincount(record[is_null], minlength=work.size)
    leaf, record, parent = leaf[~is_null], record[~is_null], parent[~is_null]

    pair, pairs = encoded(pa.array(parent.astype(np.int64) * len(suffixes) + suffix[leaf]))
    parents, tails = np.divmod(as_numpy(pairs), len(suffixes))
    names = list(map(str.__add__, map(work.keys.name, parents.tolist()), suffixes.take(tails).to_pylist()))
    key = work.keys.add(names)[pair]
    for faulty, _, problem in name_faults(pa.array(names, pa.string())):
        if faulty.any():
            work.fail_keys(record[faulty[pair]], key[faulty[pair]], place, problem)

    number = as_numpy(values["number"].cast(pa.float64()))[leaf]
    other = np.isnan(number)
    work.add(
        [Points(record[~other], key[~other], pa.array(number[~other]))],
        [Points(record[other], key[other], values["text"].take(leaf[other]))],
        place,
    )
    points = (work.numbers, work.others)
    work.fail_repeated(np.concatenate([work.pairs(p.record, p.key)[active[p.record]] for p in points]), place)


def _leaves(text: bytes, path: str) -> Iterator[tuple[str, bytes]]:
    members = _members(text) if text.startswith(b"{") else None
    if not members:
        yield path, text
        return
    for name, value in members.items():
        # A path that is too long is refused anyway; cutting it keeps it from being copied for every leaf.
        yield from _leaves(bytes(value), f"{path}.{name}"[: MAX_NAME_BYTES + 1])
