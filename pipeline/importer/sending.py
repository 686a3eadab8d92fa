"""Send a file's messages, and learn what became of them."""

import time
from collections.abc import Callable

from pipeline.errors import Unavailable
from pipeline.importer.packing import with_metadata
from pipeline.importer.reader import Progress
from pipeline.importer.reading import Reading
from pipeline.ingest.producer import Producer
from pipeline.messages.avro.wire import RECEIPT_KEY
from pipeline.store.clickhouse import Store
from pipeline.store.receipts import Receipt, read_receipt

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 10


def send(reading: Reading, producer: Producer, receipt: str, progress: Progress) -> int:
    """Give the number of messages once Kafka has them all. After `Unavailable`, it may have any of them."""
    sent = 0
    for done, messages in enumerate(reading.messages, 1):
        producer.send_batch(with_metadata(messages, {RECEIPT_KEY: receipt}))
        producer.flush()  # An outage is then told at once, and not after the whole file has timed out.
        sent += len(messages)
        progress("Sending", done / len(reading.messages))
    return sent


def wait_until_stored(
    store: Store, receipt: str, messages: int, progress: Progress, say: Callable[[str], None]
) -> Receipt:
    """Block, however long, until workers have committed every message. Says once what holds them up."""
    outcome, moved_at, said = Receipt(), time.monotonic(), False
    while True:
        obstacle = "a worker: is one running (`tidemark worker`)?"
        try:
            latest = read_receipt(store, receipt)
        except Unavailable as error:
            latest, obstacle = outcome, f"ClickHouse: {error}."
        if latest != outcome:
            outcome, moved_at, said = latest, time.monotonic(), False
        progress("Storing", outcome.messages / messages)
        if outcome.messages >= messages:
            return outcome
        if not said and time.monotonic() - moved_at > _PATIENCE_SECONDS:
            say(
                f"Kafka has the whole file, and {outcome.messages / messages:.0%} is stored. Waiting for "
                f"{obstacle} Ctrl-C stops waiting, and loses nothing."
            )
            said = True
        time.sleep(_POLL_SECONDS)
