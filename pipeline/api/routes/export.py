"""A whole organisation's history, as a file."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from pipeline.api.access import ReadOrg
from pipeline.api.backend import Engines
from pipeline.api.bodies import described
from pipeline.api.exports.downloads import FILE_CONTENT, AskedFormat, Download
from pipeline.api.exports.files import Format
from pipeline.api.parameters import ORG, From, Keys, To, checked_name, time_of
from pipeline.api.routes.devices import known_device
from pipeline.store.export import Selection
from pipeline.store.reading import END_OF_TIME_MS

router = APIRouter(tags=["Reading"])


@router.get(ORG + "/history", **described(content=FILE_CONTENT))
def export_org(
    org: ReadOrg,
    backend: Engines,
    kind: AskedFormat,
    keys: Keys,
    device: Annotated[str | None, Query(description="One device. Default: all.")] = None,
    start: From = None,
    to: To = None,
    resolution: Literal["raw", "minute", "hour", "day"] = "raw",
) -> Download:
    """Every device's rows, as JSON Lines by default. Without a range, all that is kept."""
    from_ms = 0 if start is None else time_of(start, "from")
    to_ms = END_OF_TIME_MS if to is None else time_of(to, "to")
    if device is not None:
        known_device(backend, org.id, checked_name(device, "the device id"))
    selection = Selection(org.id, resolution, device, keys, from_ms, to_ms)
    return Download(backend, org, selection, kind or Format.JSONL, from_given=start is not None)
