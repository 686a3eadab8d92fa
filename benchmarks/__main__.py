"""`python -m benchmarks [--scale S] [NAME ...]`. Each gets new servers, and needs a quiet machine."""

import argparse
from collections.abc import Callable
from functools import partial

from benchmarks import (
    api,
    backlog,
    comparisons,
    export,
    importing,
    peers,
    shapes,
    stack,
    steady,
    watchers,
    windows,
)
from benchmarks.harness import Bench, Figures, servers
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
    "hostile": comparisons.hostile,
    "windows": partial(_deployed, windows.run),
    "import": importing.run,
    "export": partial(_deployed, export.run),
    "shapes": shapes.run,
    "stack": stack.run,
    "soak": steady.soak,
    "peers": peers.run,
    **{peer: partial(peers.run, peers=[peer]) for peer in peers.PEERS},
}


def main() -> None:
    every = USUAL | OTHERS
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(USUAL), help=f"of {', '.join(every)}")
    parser.add_argument(
        "--scale", type=float, default=1, help="a multiple of the sizes in docs/performance.md"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(every):
        parser.error(f"there is no benchmark {min(unknown)}")
    for name in arguments.names:
        print(name, flush=True)
        with servers(arguments.scale) as bench:
            for label, figure in every[name](bench).items():
                print(f"  {label:<62}{figure:>14,.{0 if figure >= 1000 else 2}f}", flush=True)


if __name__ == "__main__":
    main()
