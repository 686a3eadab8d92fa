"""`python -m benchmarks.peers [--scale S] [PEER ...]` runs some of the peers beside Tidemark."""

import argparse

from benchmarks.harness import servers
from benchmarks.peers import PEERS, run

parser = argparse.ArgumentParser("python -m benchmarks.peers")
parser.add_argument("peers", nargs="*", default=PEERS, help=f"of {', '.join(PEERS)}; all by default")
parser.add_argument("--scale", type=float, default=1, help="1 for the standard backlog")
arguments = parser.parse_args()

with servers(arguments.scale) as bench:
    for name, figure in run(bench, arguments.peers).items():
        print(f"{name:<56}{figure:>14,.2f}")
