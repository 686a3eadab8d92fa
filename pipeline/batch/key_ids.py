"""Key names to the numbers that each organisation's dictionary gives them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, Mask, grouped, owners
from pipeline.control.state import ControlState
from pipeline.messages.points import Layouts, Packed
from pipeline.messages.records import Records

NO_ID = 0
_KEYS_AN_EVENT = 1000  # Keeps an event within the control topic's limit, whatever the names.


@dataclass(frozen=True)
class Numbered:
    """Records without their keys that have no id, and an id for each key in their layouts."""

    keys: pa.Array
    numbers: Packed
    others: Packed
    number_ids: Ints
    other_ids: Ints

    def take(self, rows: Ints) -> Self:
        return replace(self, numbers=self.numbers.take(rows), others=self.others.take(rows))

    def counts(self) -> Ints:
        """How many points each record has."""
        return self.numbers.sizes + self.others.sizes


class KeyUse:
    """The distinct pairs of an organisation and a key in some records."""

    def __init__(self, records: Records, org: Ints, orgs: list[str]) -> None:
        """`org` gives each record's place in `orgs`."""
        self._keys, self._types = records.keys, list[Packed]()
        codes, keys = [], len(records.keys)
        for points in records.numbers, records.others:  # No two organisations may share a layout.
            shared = points.packed(len(records))
            layout, first = grouped(shared.layout * len(orgs) + org)
            layouts = shared.layouts.take(shared.layout[first])
            self._types.append(Packed(layout, layouts, shared.value))
            codes.append(np.repeat(org[first] * keys, layouts.counts) + layouts.key)
        self._pair, first = grouped(code := np.concatenate(codes))
        owner, key = np.divmod(code[first], keys)
        self._pairs = list(
            zip(map(orgs.__getitem__, owner.tolist()), records.keys.take(key).to_pylist(), strict=True)
        )

    def requests(self, control: ControlState, saved: Mask) -> list[list[tuple[str, str]]]:
        """The new keys of the `saved` records, in order of first use, as far as their plans have room."""
        if not len(missing := np.flatnonzero(self._ids(control) == NO_ID)):
            return []
        first_use = np.full(len(self._pairs), len(saved))
        np.minimum.at(
            first_use, self._pair, np.concatenate([_first_use(each, saved) for each in self._types])
        )
        missing = missing[first_use[missing] < len(saved)]
        room: dict[str, int] = {}
        wanted = []
        for place in missing[np.argsort(first_use[missing], kind="stable")].tolist():
            org, _ = pair = self._pairs[place]
            room[org] = room.get(org, control.room_for_keys(org)) - 1
            if room[org] >= 0:
                wanted.append(pair)
        return [wanted[start : start + _KEYS_AN_EVENT] for start in range(0, len(wanted), _KEYS_AN_EVENT)]

    def numbered(self, control: ControlState) -> Numbered:
        numbers, others = self._types
        number_ids, other_ids = np.split(self._ids(control).take(self._pair), [len(numbers.layouts.key)])
        return Numbered(
            self._keys,
            _with_keys(numbers, number_ids != NO_ID),
            _with_keys(others, other_ids != NO_ID),
            number_ids[number_ids != NO_ID],
            other_ids[other_ids != NO_ID],
        )

    def _ids(self, control: ControlState) -> Ints:
        return np.array([control.key_ids[org].get(name, NO_ID) for org, name in self._pairs], np.uint32)


def _first_use(points: Packed, saved: Mask) -> Ints:
    """For each key in the layouts: the first saved record that has it, or the number of records."""
    first = np.full(len(points.layouts.counts), len(saved))
    np.minimum.at(first, points.layout[saved], np.flatnonzero(saved))
    return np.repeat(first, points.layouts.counts)


def _with_keys(points: Packed, kept: Mask) -> Packed:
    """`kept` has an entry for each key in the layouts."""
    if kept.all():
        return points
    counts, key = points.layouts
    layouts = Layouts(np.bincount(owners(counts)[kept], minlength=len(counts)), key[kept])
    return Packed(points.layout, layouts, points.value.filter(points.for_each_point(kept)))
