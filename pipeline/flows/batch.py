"""What goes into a flow, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import pyarrow as pa

from pipeline.columns import Floats, Ints, Mask
from pipeline.messages.records import Records
from pipeline.messages.refusals import Refusal


class Saved(IntEnum):
    NO = 0
    TELEMETRY = 1
    ATTRIBUTES = 2


@dataclass(frozen=True)
class Latest:
    """One key's latest values before the batch, by device code."""

    ts: Ints
    """-1 where the device has none."""
    number: Floats
    """NaN unless the value is a number."""
    json: pa.Array
    """The JSON text of a value of any other type, else null."""


@dataclass(frozen=True)
class FlowInput:
    records: Records
    """Each device's records are in arrival order."""
    messages: pa.RecordBatch
    """The wire format's `device`, `kind` and `metadata`, indexed by `records.message`."""
    device: Ints
    """A code for each record's device, from 0, distinct across organisations."""
    twin: Ints
    """Equal for records with the same device, timestamp and fingerprint.

    A record whose earlier twin was saved as telemetry is a duplicate, and moves no latest value.
    """
    storable: Mask
    """False for records that the store will refuse. They move no latest value."""
    latest: Mapping[str, Latest] = field(default_factory=dict)
    """For each of the flow's `latest_keys`."""
    capped: Mapping[str, Mask] = field(default_factory=dict)
    """By device code: where one of `latest_keys` is past the plan's key cap, and so never gets a value."""


@dataclass(frozen=True)
class FlowOutput:
    records: Records
    """The same rows, with the points that each had when it was saved: maybe none, and anything if unsaved."""
    saved_as: Ints
    """A `Saved` for each record."""
    refused: list[Refusal]
    """The records on which a block failed, in the order of their rows. They are not saved."""
    skipped_values: int
    """Nulls that `set` and `flatten` left out of saved records."""
