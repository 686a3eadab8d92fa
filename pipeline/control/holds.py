"""A hold stops workers at given offsets, so that homes can change or a backup can be taken."""

from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import SetHomes
from pipeline.control.log import ControlLog

_HOLD_MS = 30 * SECOND_MS


def end_stale_hold(control: ControlLog) -> None:
    """So that a command that dies cannot stop ingest for good."""
    homes = control.state.homes
    if homes.hold and now_ms() > homes.held_at_ms + _HOLD_MS:
        control.submit(SetHomes(homes.hold, homes.count))
