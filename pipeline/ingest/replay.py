"""Read dead letters' bytes back from Kafka, and send them through the workers again."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import pyarrow as pa

from pipeline.broker.delivery import Outgoing, SyncProducer
from pipeline.broker.reader import Reader
from pipeline.broker.topics import DEAD_LETTERS, MESSAGES, Topics
from pipeline.messages.avro.decode import decode
from pipeline.messages.envelope import Envelope
from pipeline.settings import Settings
from pipeline.store.dead_letters import Entry

_LETTERS_A_DELIVERY = 200
_WORTH_A_SEEK = 2000


def bytes_of(settings: Settings, entries: list[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """In the order of their ids. A letter that Kafka no longer has is left out."""
    topics = Topics(settings)
    first, end = topics.first_offsets(DEAD_LETTERS, [0])[0], topics.end_offsets(DEAD_LETTERS, [0])[0]
    position = first
    with closing(Reader(settings, DEAD_LETTERS)) as reader:
        for entry in sorted(entry for entry in entries if first <= entry.id < end):
            start = position if 0 <= entry.id - position < _WORTH_A_SEEK else entry.id
            *_, message = reader.read(start, position := entry.id + 1)
            headers = dict(message.headers() or ())
            # After the topic was made anew, another letter may have this offset.
            expected = {"partition": entry.partition, "offset": entry.offset, "arrived_at": entry.arrived_ms}
            if all(headers.get(name) == str(value).encode() for name, value in expected.items()):
                yield entry, message.value() or b""


def readable(value: bytes) -> dict[str, Any] | None:
    """The message as plain data, if it decodes without a registry."""
    messages, refused = decode(pa.array([value]))
    if refused:
        return None
    (message,) = messages.drop_columns("records").to_pylist(maps_as_pydicts="lossy")
    records = pa.RecordBatch.from_struct_array(messages["records"].flatten())
    records = records.set_column(0, "ts", records["ts"].cast(pa.int64()))
    return {**message, "records": records.to_pylist(maps_as_pydicts="lossy")}


def replay(settings: Settings, entries: list[Entry]) -> list[Entry]:
    """Returns the letters that were sent. Sending one twice stores nothing twice."""
    producer, partitions = SyncProducer(settings), Topics(settings).describe(MESSAGES).partitions
    letters, sent = bytes_of(settings, entries), []
    while chunk := list(islice(letters, _LETTERS_A_DELIVERY)):
        producer.deliver(
            MESSAGES,
            [Outgoing(entry.partition % partitions, _envelope(entry, value)) for entry, value in chunk],
        )
        sent += [entry for entry, _ in chunk]
    return sent


def _envelope(entry: Entry, value: bytes) -> bytes:
    return Envelope(
        values=[value],
        partitions=[entry.partition],
        offsets=[entry.offset],
        arrivals_ms=[entry.arrived_ms],
        judged_ms=[0],
        replays={0: entry.records},
    ).encode()
