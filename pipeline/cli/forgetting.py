"""`tidemark recent`, `tidemark device delete` and `tidemark device deletion`."""

import sys
import time
from typing import Annotated, Any

import typer

from pipeline.cli.options import AsJson, Org
from pipeline.errors import Refused

_POLL_SECONDS = 0.5

_Device = Annotated[str, typer.Argument(help="The device's id.")]


def recent(
    device: _Device,
    key: Annotated[list[str] | None, typer.Option(help="Repeats. Default: all.")] = None,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Show each key's recent events, oldest first."""
    from pipeline.cli.client import Api, device_path
    from pipeline.cli.output import print_json, print_table, shown_time

    windows = Api().get(f"{device_path(org, device)}/recent", key=key)
    if as_json:
        return print_json(windows)
    rows = [(name, shown_time(each["ts"]), each["value"]) for name, held in windows.items() for each in held]
    return print_table(["key", "time", "value"], rows)


def delete(
    device: _Device,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    wait: Annotated[bool, typer.Option(help="Show progress until its rows are erased.")] = True,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Delete a device and all of its data, for good."""
    from pipeline.cli.client import Api, device_path

    api, path = Api(), device_path(org, device)
    if not yes:
        api.get(path)  # A misspelt id ends here.
        if not typer.confirm(f"Delete {device!r} of {org!r} and all of its data, for good?", err=True):
            raise Refused("nothing was deleted")
    progress, told = api.call("DELETE", path), ""
    print(f"{device!r} has left all reads. The rest goes on even if you stop this command.", file=sys.stderr)
    while wait and progress["state"] in ("queued", "erasing"):
        if told != _worded(progress):
            print(told := _worded(progress), file=sys.stderr)
        time.sleep(_POLL_SECONDS)
        progress = api.get(f"{path}/deletion")
    _show(progress, as_json)


def deletion(device: _Device, org: Org = "default", as_json: AsJson = False) -> None:
    """Show how far a device's deletion has come."""
    from pipeline.cli.client import Api, device_path

    progress = Api().get(f"{device_path(org, device)}/deletion")
    _show(progress, as_json)


def _show(progress: dict[str, Any], as_json: bool) -> None:
    from pipeline.cli.output import print_json

    if as_json:
        print_json(progress)
    else:
        print(_worded(progress))


def _worded(progress: dict[str, Any]) -> str:
    return {
        "queued": "Waiting for a worker to erase its rows.",
        "erasing": f"Erasing: {progress['steps_done']} of {progress['steps']} steps done.",
        "freeing": f"Its rows are erased. Waiting for {progress['waiting_for'] or 'their files to go'}.",
        "done": "Its rows are erased, and their bytes have left the disk.",
    }[progress["state"]]
