"""Whether a flow can store anything, judging only the conditions that read nothing."""

from typing import NamedTuple

from pipeline.flows.blocks import Block, Filter, If, SaveAttributes, SaveTelemetry, Select, Set, Steps


class Reachability(NamedTuple):
    saves: bool = False
    """Some record may be saved with a value."""
    passes: bool = False
    """Some record may come out at the end."""
    filled: bool = False
    """It may have a value then."""


def reachability(steps: Steps, *, filled: bool = True) -> Reachability:
    so_far = Reachability(passes=True, filled=filled)
    for block in steps:
        if so_far.passes:
            ways = _ways(block, filled=so_far.filled)
            so_far = Reachability(*map(any, zip(Reachability(so_far.saves), *ways, strict=True)))
    return so_far


def _ways(block: Block, *, filled: bool) -> list[Reachability]:
    match block:
        case SaveTelemetry() | SaveAttributes():
            return [Reachability(saves=filled)]
        case If():
            branches = {True: block.then, False: block.otherwise}
            return [reachability(branches[verdict], filled=filled) for verdict in block.verdicts]
        case Filter() if True not in block.verdicts:
            return []
        case Select() if block.globs.match_nothing if block.keep else block.globs.match_all:
            return [Reachability(passes=True)]
    return [Reachability(passes=True, filled=filled or isinstance(block, Set))]
