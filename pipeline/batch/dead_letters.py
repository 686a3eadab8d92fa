"""Dead letters: one a message, listing its refused records."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch.admission import Admitted
from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.broker.config import MAX_VALUE_BYTES
from pipeline.broker.delivery import Outgoing
from pipeline.messages.limits import MAX_NAME_BYTES, Reason
from pipeline.messages.refusals import WHOLE_MESSAGE, Refusal
from pipeline.store.head import DEAD_LETTER, head_rows

_MAX_DETAIL_CHARACTERS = 500


@dataclass(frozen=True)
class DeadLetter:
    message: int
    reason: Reason
    detail: str
    """With `reason`: the first fault."""
    records: dict[Reason, list[int]]
    """Empty when the whole message is refused."""

    @property
    def places(self) -> list[int]:
        return sorted(place for places in self.records.values() for place in places)


def dead_letters_of(refused: Iterable[Refusal]) -> list[DeadLetter]:
    letters: dict[int, DeadLetter] = {}
    # The sort is stable, so of two faults of a whole message the one found first is named.
    for message, record, reason, detail in sorted(refused, key=lambda refusal: refusal[:2]):
        if message not in letters:
            place = "" if record == WHOLE_MESSAGE else f"record {record}: "
            records = {} if record == WHOLE_MESSAGE else {reason: [record]}
            letters[message] = DeadLetter(message, reason, (place + detail)[:_MAX_DETAIL_CHARACTERS], records)
        elif letters[message].records:
            letters[message].records.setdefault(reason, []).append(record)
    return list(letters.values())


def outgoing(letter: DeadLetter, batch: DecodedBatch) -> Outgoing:
    row, value = letter.message, batch.values[letter.message].as_py()
    headers = {
        "partition": str(batch.first_partition[row]),
        "offset": str(batch.first_offset[row]),
        "arrived_at": str(batch.arrival_ms[row]),
        "reason": letter.reason.value,
        "detail": letter.detail,
        "records": msgspec.json.encode(letter.records).decode(),
        "bytes": str(batch.size[row]),
    }
    return Outgoing(0, value[:MAX_VALUE_BYTES], list(headers.items()))


def letter_rows(
    letters: list[DeadLetter], offsets: list[int], admitted: Admitted, now_ms: int
) -> pa.RecordBatch:
    """Index the letters, and strike out those whose replay has left nothing refused."""
    batch, senders = admitted.batch, admitted.senders
    notes: dict[int, dict[str, object]] = {row: {} for row in batch.replays if admitted.settled[row]}
    for letter, offset in zip(letters, offsets, strict=True):
        notes[letter.message] = {
            "reason": letter.reason,
            "detail": letter.detail,
            "records": letter.places,
            "letter_offset": offset,
        }
    rows = np.array(list(notes), np.int64)
    positions = zip(batch.first_partition[rows].tolist(), batch.first_offset[rows].tolist(), strict=True)
    names = senders.columns(senders.of_message[rows])
    for name in ("org", "device"):  # A refused name can be of any length.
        names[name] = pc.utf8_slice_codeunits(names[name], 0, MAX_NAME_BYTES)
    columns = {
        **names,
        "partition": batch.partition[rows],
        "ts": np.full(len(rows), now_ms),
        "arrived_at": batch.arrival_ms[rows],
        "note": [
            msgspec.json.encode(note | {"partition": partition, "offset": offset})
            for note, (partition, offset) in zip(notes.values(), positions, strict=True)
        ],
    }
    return head_rows(DEAD_LETTER, len(rows), columns)
