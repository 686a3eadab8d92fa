"""Other shapes of traffic: the whole system's CPU a data point, as a multiple of the standard backlog's."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from benchmarks.comparisons import drained, warm_up, with_flow, with_orgs
from benchmarks.harness import Bench, Figures
from benchmarks.steady import live
from benchmarks.traffic import DEVICES, SPAN_SECONDS, fleet_backlog
from pipeline.clock import SECOND_MS, now_ms
from pipeline.ingest.fleet import Fleet, telemetry

_READINGS = 1_000_000
_POINTS_A_CHUNK = 200_000
_READINGS_A_CHUNK = 20_000
_WEEK_SECONDS = 7 * 86_400


def run(bench: Bench) -> Figures:
    warm_up(bench)
    readings = bench.scaled(_READINGS)
    standard = drained(bench, with_flow("", fleet_backlog(readings)))
    one_key = drained(bench, with_flow("", _made_up(readings, numbers=1)))
    figures = {
        "standard, µs a point": (unit := 1e6 * standard.system_seconds / standard.points),
        "1 key, a message": one_key.microseconds(one_key.system_seconds)
        / standard.microseconds(standard.system_seconds),
    }
    seconds = max(readings // 1000, 1)
    for name, fill in {
        "1M devices": with_flow("", fleet_backlog(2 * readings, readings)),
        "200 keys": with_flow("", _made_up(readings // 20, numbers=200, devices=DEVICES // 20)),
        "keys that vary: 9 of 90": with_flow("", _made_up(readings, numbers=9, choices=10)),
        "mostly text": with_flow("", _made_up(readings, numbers=1, texts=8)),
        "100 records a message": with_flow("", _made_up(readings, numbers=9, records=100)),
        "30% resends": with_flow("", fleet_backlog(readings, resends=0.3)),
        "a week of backlog": with_flow("", fleet_backlog(readings, span_seconds=_WEEK_SECONDS)),
        "200 organisations": with_orgs(200, fleet_backlog(readings)),
        "10,000 organisations": with_orgs(bench.scaled(10_000), fleet_backlog(readings)),
        "one device at 1 kHz": with_flow("", fleet_backlog(1000 * seconds, 1, span_seconds=seconds)),
        "10% late": with_flow("", _late(readings, share=0.1)),
    }.items():
        result = drained(bench, fill)
        figures[name] = 1e6 * result.system_seconds / result.points / unit
    a_message = sum(figure for label, figure in live(bench).items() if "CPU" in label)
    figures["live, from 200,000 devices"] = a_message / (standard.points / readings) / unit
    return figures


def _late(readings: int, share: float) -> Iterator[pa.RecordBatch]:
    """The standard backlog, with this share of its messages held up behind newer ones."""
    fleet, span_ms = Fleet(DEVICES, late=share), SPAN_SECONDS * SECOND_MS
    start_ms = now_ms() - span_ms
    for done in range(0, readings, _READINGS_A_CHUNK):
        upto = min(done + _READINGS_A_CHUNK, readings)
        yield fleet.messages(upto - done, *(start_ms + span_ms * at // readings for at in (done, upto)))
    yield fleet.stragglers()


def _made_up(
    count: int, *, numbers: int, texts: int = 0, choices: int = 1, records: int = 1, devices: int = DEVICES
) -> Iterator[pa.RecordBatch]:
    """`count` records. Each of a record's keys is one of `choices` names."""
    dice, start_ms = np.random.default_rng(0), now_ms() - SPAN_SECONDS * SECOND_MS
    names = pa.array([f"pump-{number}" for number in range(devices)])
    words = pa.array([f"state {number} of the unit" for number in range(1000)])

    def maps(prefix: str, width: int, values: pa.Array) -> pa.MapArray:
        keys = pa.array([f"{prefix}_{number}" for number in range(width * choices)])
        chosen = np.arange(len(values)) % width * choices + dice.integers(choices, size=len(values))
        return pa.MapArray.from_arrays(
            np.arange(0, len(values) + 1, width, dtype=np.int32), keys.take(chosen), values
        )

    step = max(_POINTS_A_CHUNK // (numbers + texts) // records, 1) * records
    for first in range(0, count // records * records, step):
        row = np.arange(first, min(first + step, count // records * records))
        values = {
            "numbers": maps("sensor", numbers, pa.array(dice.normal(50, 5, len(row) * numbers).round(1)))
        }
        if texts:
            values["texts"] = maps(
                "label", texts, words.take(dice.integers(len(words), size=len(row) * texts))
            )
        device = names.take(row[::records] // records % devices)
        ts = start_ms + row * SPAN_SECONDS * SECOND_MS // count
        yield telemetry(pa.repeat("default", len(device)), device, ts, values)
