"""Key names to the numbers that each organisation's dictionary gives them."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, Mask, as_numpy, encoded, narrowest
from pipeline.control.state import ControlState
from pipeline.messages.records import Records

NO_ID = 0
_KEYS_AN_EVENT = 1000  # Keeps an event within the control topic's limit, whatever the names.


@dataclass(frozen=True)
class Numbered:
    """Records without their keys that have no id, and an id for each point left."""

    records: Records
    number_ids: Ints
    other_ids: Ints


class KeyUse:
    """The distinct pairs of an organisation and a key in some records."""

    def __init__(self, records: Records, org: Ints, orgs: list[str]) -> None:
        """`org` gives each record's place in `orgs`."""
        self._records = records
        kind, keys = narrowest(len(orgs) * len(records.keys)), len(records.keys)
        first_code = (org * keys).astype(kind)
        codes = [
            first_code.take(each.record) + each.key.astype(kind) for each in (records.numbers, records.others)
        ]
        self._pair, pairs = encoded(pa.array(np.concatenate(codes)))
        owner, key = np.divmod(as_numpy(pairs), keys)
        self._pairs = list(
            zip(map(orgs.__getitem__, owner.tolist()), records.keys.take(key).to_pylist(), strict=True)
        )

    def requests(self, control: ControlState, saved: Mask) -> list[list[tuple[str, str]]]:
        """The new keys of the `saved` records, in order of first use, as far as their plans have room."""
        if not len(missing := np.flatnonzero(self._ids(control) == NO_ID)):
            return []
        first_use = np.full(len(self._pairs), len(saved))
        record = np.concatenate([self._records.numbers.record, self._records.others.record])
        np.minimum.at(first_use, self._pair, np.where(saved[record], record, len(saved)))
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
        numbers, others = self._records.numbers, self._records.others
        ids = self._ids(control)
        number_ids, other_ids = np.split(ids.take(self._pair), [len(numbers)])
        if NO_ID not in ids:
            return Numbered(self._records, number_ids, other_ids)
        has_number_id: Mask = number_ids != NO_ID
        has_other_id: Mask = other_ids != NO_ID
        records = replace(
            self._records, numbers=numbers.filter(has_number_id), others=others.filter(has_other_id)
        )
        return Numbered(records, number_ids[has_number_id], other_ids[has_other_id])

    def _ids(self, control: ControlState) -> Ints:
        return np.array([control.key_ids[org].get(name, NO_ID) for org, name in self._pairs], np.uint32)
