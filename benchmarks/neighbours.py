"""How long other organisations' readings wait, and what a worker needs, while one sends the most it may."""

import itertools
import time

from benchmarks.harness import Bench, Figures, peak_megabytes
from pipeline.control.owners import home_of
from tests.limits import cases
from tests.support.deployment import Deployment, eventually

_PROBE_SECONDS = 0.25


def run(bench: Bench) -> Figures:
    figures: Figures = {}
    for case in cases.CASES:
        with bench.deployment() as deployment:
            case(deployment)
            worker = deployment.start_worker()
            started, name = time.monotonic(), case.__name__.replace("_", " ")
            for where, seconds in _slowest_probes(deployment).items():
                figures[f"{name}: slowest reading in {where}, s"] = seconds
            figures[f"{name}: stored in, s"] = time.monotonic() - started
            figures[f"{name}: worker's peak, MB"] = peak_megabytes(worker.process.pid)
    return figures


def _slowest_probes(deployment: Deployment) -> Figures:
    """A reading goes to each of two partitions four times a second, until the heavy input is stored."""
    state = deployment.control.sync()
    heavy = home_of(state, f"{cases.ORG}/{cases.DEVICE}")
    names = {home_of(state, f"default/probe-{n}") == heavy: f"probe-{n}" for n in range(100)}
    places = {names[True]: "the same partition", names[False]: "another partition"}
    sent: dict[tuple[str, int], float] = {}
    slowest = dict.fromkeys(places.values(), 0.0)

    def all_stored() -> bool:
        for row in deployment.rows("SELECT device, number FROM latest WHERE org = 'default'"):
            for probe in [each for each in sent if each[0] == row["device"] and each[1] <= row["number"]]:
                where = places[probe[0]]
                slowest[where] = max(slowest[where], time.monotonic() - sent.pop(probe))
        return not sent

    ends = deployment.end_offsets()
    with deployment.producer() as producer:
        for number in itertools.count():
            for device in places:
                producer.send(device, {"number": number})
                sent[device, number] = time.monotonic()
            time.sleep(_PROBE_SECONDS)
            all_stored()
            if deployment.drained(ends):
                break
    eventually(all_stored)
    return slowest
