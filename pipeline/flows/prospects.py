"""Whether a flow can store anything, judging only the conditions that read nothing."""

from typing import NamedTuple

from pipeline.flows.blocks import Block, Filter, If, SaveAttributes, SaveTelemetry, Select, Set, Steps


class Prospects(NamedTuple):
    saves: bool = False
    """Some record may be saved with a value."""
    passes: bool = False
    """Some record may come out at the end."""
    filled: bool = False
    """It may have a value then."""


def prospects(steps: Steps, *, filled: bool = True) -> Prospects:
    so_far = Prospects(passes=True, filled=filled)
    for block in steps:
        if so_far.passes:
            ways = _ways(block, filled=so_far.filled)
            so_far = Prospects(*map(any, zip(Prospects(so_far.saves), *ways, strict=True)))
    return so_far


def _ways(block: Block, *, filled: bool) -> list[Prospects]:
    match block:
        case SaveTelemetry() | SaveAttributes():
            return [Prospects(saves=filled)]
        case If():
            branches = {True: block.then, False: block.otherwise}
            return [prospects(branches[verdict], filled=filled) for verdict in block.condition.verdicts()]
        case Filter() if True not in block.condition.verdicts():
            return []
        case Select() if block.globs.match_nothing if block.keep else block.globs.match_all:
            return [Prospects(passes=True)]
    return [Prospects(passes=True, filled=filled or isinstance(block, Set))]
