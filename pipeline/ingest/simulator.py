"""Send a fleet's readings to Kafka, as they happen or as history."""

import time
from collections.abc import Iterator

from pipeline.clock import SECOND_MS, now_ms
from pipeline.ingest.fleet import Fleet
from pipeline.ingest.producer import Producer

_TICK_SECONDS = 0.1
_MOST_A_TICK = 20_000


def send_live(producer: Producer, fleet: Fleet, rate: float, seconds: float = float("inf")) -> Iterator[int]:
    """Take `rate` readings a second, or as many as can be sent. Yields how many messages each step queued."""
    started, taken, last_ms = time.monotonic(), 0, now_ms()
    while (elapsed := time.monotonic() - started) < seconds:
        count = int(min(rate * (elapsed + _TICK_SECONDS) - taken, _MOST_A_TICK))
        messages = fleet.messages(count, last_ms, last_ms := max(now_ms(), last_ms + 1))
        producer.send_batch(messages)
        taken += count
        yield len(messages)
        if count < _MOST_A_TICK:
            time.sleep(max(started + elapsed + _TICK_SECONDS - time.monotonic(), 0))
    producer.send_batch(stragglers := fleet.stragglers())
    yield len(stragglers)


def send_history(producer: Producer, fleet: Fleet, readings: int, seconds: float) -> Iterator[int]:
    """Spread readings over the last `seconds`. Yields how many messages each step queued."""
    span_ms = round(seconds * SECOND_MS)
    start_ms = now_ms() - span_ms
    for done in range(0, readings, _MOST_A_TICK):
        upto = min(done + _MOST_A_TICK, readings)
        messages = fleet.messages(upto - done, *(start_ms + span_ms * at // readings for at in (done, upto)))
        producer.send_batch(messages)
        yield len(messages)
    producer.send_batch(stragglers := fleet.stragglers())
    yield len(stragglers)
