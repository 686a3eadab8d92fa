"""Run benchmarks by name. Each run gets new servers, and needs a quiet machine."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    api,
    backlog,
    builds,
    comparisons,
    databases,
    export,
    importing,
    neighbours,
    peers,
    shapes,
    stack,
    steady,
    watchers,
    windows,
)
from benchmarks.harness import Bench, Figures, servers
from benchmarks.results import Results, lines
from tests.support.deployment import Deployment


def _deployed(run: Callable[[Deployment, float], Figures], bench: Bench) -> Figures:
    with bench.deployment() as deployment:
        return run(deployment, bench.scale)


USUAL: dict[str, Callable[[Bench], Figures]] = {
    "backlog": backlog.run,
    "latency": steady.latency,
    "state-manager": comparisons.state_manager,
    "flows": comparisons.flows,
    "api": partial(_deployed, api.run),
    "watchers": watchers.run,
}
OTHERS: dict[str, Callable[[Bench], Figures]] = {
    "live": steady.live,
    "slow-flow": steady.slow_flow,
    "neighbours": neighbours.run,
    "hostile": comparisons.hostile,
    "windows": partial(_deployed, windows.run),
    "import": importing.run,
    "export": partial(_deployed, export.run),
    "shapes": shapes.run,
    "stack": stack.run,
    "soak": steady.soak,
    "peers": peers.run,
    **{peer: partial(peers.run, peers=[peer]) for peer in peers.PEERS},
    **databases.benchmarks(),
}


def main() -> None:
    every = USUAL | OTHERS
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(USUAL), help=f"of {', '.join(every)}")
    parser.add_argument(
        "--scale", type=float, default=1, help="a multiple of the sizes in docs/performance.md"
    )
    parser.add_argument("--runs", type=int, default=1, help="repeat each, and print medians and ranges")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every run's figures")
    parser.add_argument("--against", metavar="COMMIT", help="run `live` on that commit's build too")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(every):
        parser.error(f"there is no benchmark {min(unknown)}")
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    if arguments.against and arguments.names != ["live"]:
        parser.error("--against is only for the benchmark `live`")

    results = Results(arguments.scale)
    for name in arguments.names:
        print(name, flush=True)
        for _ in range(arguments.runs):
            results.add(name, _run(every[name], arguments.scale, arguments.against))
            if arguments.json:  # After each run, so that a failure loses none before it.
                results.save(arguments.json)
        print(*lines(results.benchmarks[name]), sep="\n", flush=True)


def _run(benchmark: Callable[[Bench], Figures], scale: float, against: str | None) -> Figures:
    if against:
        return builds.compare(benchmark, against, scale)
    with servers(scale) as bench:
        return benchmark(bench)


if __name__ == "__main__":
    main()
