"""Legal flows and inputs that cost the most. Run it to print the longest step of each, in CPU seconds."""

import json
import random
import resource
import sys
import time

import numpy as np
import pyarrow as pa

from pipeline import flows
from pipeline.messages.points import Points
from pipeline.messages.records import Records
from tests.flows.driver import T0, flow_of


def batch_of(flow, count, keys, *, texts=None, devices=1, distinct_keys=False):
    """`count` records with these keys. `texts` gives a key's JSON in the nth record, else it is a number."""
    record = np.repeat(np.arange(count), len(keys))
    names = [f"{key}.{at}" for at in range(count) for key in keys] if distinct_keys else keys
    key = np.arange(len(record)) % len(names)
    values = pa.array(list(map(texts, record.tolist()))) if texts else pa.array(record * 1.0)
    filled = Points(record, key, values)
    empty = Points(record[:0], key[:0], pa.array([], pa.float64() if texts else pa.string()))
    rows, points = np.arange(count), (empty, filled) if texts else (filled, empty)
    none = flows.Latest(np.full(devices, -1), np.full(devices, np.nan), pa.nulls(devices, pa.string()))
    return flows.FlowInput(
        Records(np.zeros(count, int), rows, T0 + rows, pa.array(names), *points),
        pa.record_batch({"device": ["d"], "kind": ["telemetry"]}),
        device=rows % devices,
        twin=rows,
        storable=np.ones(count, bool),
        latest=dict.fromkeys(flow.latest_keys, none),
    )


def noise(letters, size):
    rng = random.Random(0)
    return lambda _: json.dumps("".join(rng.choices(letters, k=size)), ensure_ascii=False)


def setting(expression, count):
    return [{"set": {f"r{at}": expression.replace("#", str(at)) for at in range(count)}}]


def numbered(count):
    return [f"k{at}" for at in range(count)]


def nested(at):
    return json.dumps({f"m{at}.{each}": each for each in range(1900)})


UNICODE = setting(r"regexp_like(s, '\w{99}#')", 100)
CASES = {
    "unicode repeats": (UNICODE, 1, ["s"], {"texts": lambda _: '"abc"'}),
    "unicode repeats on accents": (UNICODE, 1, ["s"], {"texts": lambda _: '"é"'}),
    "wide pattern": (setting(f"s LIKE '%a{'_' * 250}c#'", 2), 2, ["s"], {"texts": noise("aaab", 65_000)}),
    "long constant": (setting(f"'{'x' * 8000}'", 1), 10_000, ["a"], {}),
    "many results": (setting("pow(a, a / #) || 'x'", 100), 20_000, ["a"], {}),
    "many reads": ([{"filter": f"coalesce({', '.join(numbered(200))}) > 0"}], 100_000, numbered(15), {}),
    "long expression": ([{"filter": f"a IN ({', '.join(['b'] * 990)})"}], 10_000, ["a", "b"], {}),
    "split": (setting("split_part(s, 'a', 2)", 7), 380, ["s"], {"texts": lambda _: f'"{"a" * 65_000}"'}),
    "rename": ([{"rename": {f"k{at}": f"k{at + 1}" for at in range(200)}}], 7_500, numbered(201), {}),
    "globs": ([{"drop": [f"*{at}?*1?" for at in range(200)]}], 100, numbered(2000), {"distinct_keys": True}),
    "many keys": (setting("a", 1), 500, numbered(1999), {"distinct_keys": True}),
    "flatten": (["flatten"], 300, ["o"], {"texts": nested}),
    "latest": (
        [{"latest": {key: key for key in numbered(15)}}, *setting("k# - latest.k#", 15)],
        100_000,
        numbered(15),
        {"devices": 20_000},
    ),
    "long source": ([{"drop": list("abcdefghij" * 20)}] * 60, 1, ["a"], {}),
}


def timed(work):
    """Its result, its longest step and all its steps."""
    steps = []
    while True:
        started = time.process_time()
        try:
            next(work)
        except StopIteration as end:
            steps.append(time.process_time() - started)
            return end.value, f"{max(steps):.2f} of {sum(steps):.2f}"
        steps.append(time.process_time() - started)


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        steps, count, keys, options = CASES[name]
        flow, loading = timed(flows.load(flow_of(*steps, "save_telemetry")))
        output, running = timed(flows.start(flow, batch_of(flow, count, keys, **options)))
        assert not output.refused, output.refused[0]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{name}: load {loading}, run {running}, peak so far {peak} MB", flush=True)
