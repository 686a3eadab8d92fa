"""The organisations and devices that a batch's messages come from."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy, encoded, grouped
from pipeline.control.state import ControlState, Deletion
from pipeline.messages.homes import homes, kafka_keys
from pipeline.messages.limits import MAX_NAME_BYTES

_NEVER_DELETED = Deletion(incarnation=0, at_ms=-1)
_LONGEST_KEY = 2 * MAX_NAME_BYTES


@dataclass(frozen=True)
class Senders:
    """Devices are numbered in the order in which ClickHouse sorts them, which spares it the work."""

    of_message: Ints
    """Each message's device. The arrays below have one entry a device."""
    orgs: list[str]
    org: Ints
    """A place in `orgs`."""
    known: Mask
    """Whether the organisation exists."""
    name: pa.Array
    key: list[str]
    """`org/device`."""
    incarnation: Ints
    deleted_ms: Ints
    home: Ints

    def __len__(self) -> int:
        return len(self.org)

    def columns(self, devices: Ints) -> dict[str, pa.Array]:
        """What names these devices in every table."""
        return {
            "org": pa.array(self.orgs, pa.string()).take(self.org[devices]),
            "device": self.name.take(devices),
            "incarnation": pa.array(self.incarnation[devices].astype(np.uint32)),
        }


def senders_of(messages: pa.RecordBatch, control: ControlState) -> Senders:
    org, orgs = encoded(messages["org"])
    name, names = encoded(messages["device"])
    device, first = grouped(org * len(names) + name)
    sender = pa.record_batch({"org": orgs.take(org[first]), "device": names.take(name[first])})
    order = as_numpy(pc.sort_indices(sender, [("org", "ascending"), ("device", "ascending")])).astype(
        np.int64
    )
    number = np.empty_like(order)
    number[order] = np.arange(len(order))
    sender, org = sender.take(order), org[first][order]

    keys = kafka_keys(sender["org"], sender["device"])
    key_list: list[str] = as_numpy(keys).tolist()
    incarnation, deleted_ms = np.full((len(keys), 2), _NEVER_DELETED).T
    deleted = np.flatnonzero(np.fromiter(map(control.deletions.__contains__, key_list), bool, len(keys)))
    if len(deleted):
        incarnation[deleted], deleted_ms[deleted] = np.array(
            [control.deletions[key_list[at]] for at in deleted]
        ).T
    org_list: list[str] = orgs.to_pylist()
    return Senders(
        of_message=number[device],
        orgs=org_list,
        org=org,
        known=np.array([each in control.orgs for each in org_list], bool)[org],
        name=sender["device"],
        key=key_list,
        incarnation=incarnation,
        deleted_ms=deleted_ms,
        # A longer key belongs to a refused message, and would only slow the hash.
        home=homes(pc.binary_slice(keys.cast(pa.binary()), 0, _LONGEST_KEY), control.homes.count),
    )
