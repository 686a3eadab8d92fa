"""The disk that a fleet's history takes, and the time to answer questions about the whole fleet."""

import time
from collections.abc import Callable

from benchmarks.databases.database import Answer, Database
from benchmarks.databases.expected import Expected, check
from benchmarks.databases.traffic import NUMBERS, Shape, Span, history
from benchmarks.harness import Bench, Figures
from pipeline.clock import DAY_MS, HOUR_MS, SECOND_MS, now_ms

_DEVICES = 1000
_TRIES = 3


def four_days(bench: Bench, system: type[Database]) -> Figures:
    shape, span = Shape(bench.scaled(_DEVICES), 60, live=False), _last_days(4)
    with system.started(bench, shape) as database:
        expected, figures = _load(database, shape, span)
        expected.check_stored_once(database)
        minutes = expected.means(60 * SECOND_MS)
        for source, ask in database.minute_means().items():
            figures |= _timed(database, f"mean by the minute, from {source}", ask, span, minutes)
        figures |= _timed(database, "maximum by device", database.maxima, span, expected.maxima())
        figures |= _timed(database, "mean by the hour", database.hour_means, span, expected.means(HOUR_MS))
        sizes = database.disk_bytes()
    messages = len(expected.readings)
    points = messages * (len(NUMBERS) + system.keeps_text)
    return figures | {
        "bytes a message": sum(sizes.values()) / messages,
        "bytes a point": sum(sizes.values()) / points,
        **{f"of which {name}": size / points for name, size in sorted(sizes.items())},
    }


def quarter(bench: Bench, system: type[Database]) -> Figures:
    shape, span = Shape(bench.scaled(_DEVICES), 30 * 60, live=False), _last_days(90)
    with system.started(bench, shape) as database:
        expected, figures = _load(database, shape, span)
        hours = expected.means(HOUR_MS)
        return figures | _timed(database, "mean by the hour", database.hour_means, span, hours)


def _last_days(days: int) -> Span:
    """Whole hours, so that every device has as many readings in a bucket as any other."""
    end_ms = now_ms() // HOUR_MS * HOUR_MS
    return Span(end_ms - days * DAY_MS, end_ms)


def _load(database: Database, shape: Shape, span: Span) -> tuple[Expected, Figures]:
    expected, started = Expected(), time.monotonic()
    for messages in filter(len, history(shape, span)):
        database.send(messages)
        expected.add(messages)
    database.catch_up()
    database.settle()
    database.force_merges()
    return expected, {"loading and merging, s": time.monotonic() - started}


def _timed(
    database: Database, question: str, ask: Callable[[Span], Answer], span: Span, right: Answer
) -> Figures:
    seconds = []
    for _ in range(_TRIES):
        started = time.perf_counter()
        answer = ask(span)
        seconds.append(time.perf_counter() - started)
        check(f"{database.name}'s {question}", answer, right)
    return {f"{question}, ms": 1000 * min(seconds)}
