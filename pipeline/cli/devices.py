"""`tidemark device`: devices, their profiles, their tokens and their deletion."""

import sys
import time
from typing import Annotated, Any

from typer import Argument, Option, Typer, confirm

from pipeline.cli.options import AsJson, Device, Org
from pipeline.cli.output import print_json, print_table, shown_time
from pipeline.errors import Refused

app = Typer(help="Devices, their profiles and their tokens.", no_args_is_help=True)

_POLL_SECONDS = 0.5


@app.command("list")
def list_devices(
    search: Annotated[str | None, Option(help="A part of the id, in any letter case.")] = None,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """List the devices that have sent a message."""
    from pipeline.cli.client import Api, org_path

    pages = Api().pages(f"{org_path(org)}/devices", search=search, limit=10_000)
    _show([device for page in pages for device in page["devices"]], as_json)


@app.command()
def show(device: Device, org: Org = "default", as_json: AsJson = False) -> None:
    """Show a device's profile, and when it was last seen."""
    from pipeline.cli.client import Api, device_path

    _show(Api().get(device_path(org, device)), as_json)


@app.command()
def set_profile(
    device: Device,
    profile: Annotated[str, Argument(help='The name of the flow that it should run, or "" for none.')],
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Give a device a profile."""
    from pipeline.cli.client import Api, device_path

    _show(Api().call("PUT", device_path(org, device), json={"profile": profile or None}), as_json)


@app.command()
def token(device: Device, org: Org = "default", as_json: AsJson = False) -> None:
    """Make a token for ThingsBoard's device paths, and print it. It replaces the device's last one."""
    from pipeline.cli.client import Api, device_path

    made = Api().call("POST", f"{device_path(org, device)}/token")
    return print_json(made) if as_json else print(made["token"])


@app.command()
def revoke_token(device: Device, org: Org = "default") -> None:
    """Revoke a device's token."""
    from pipeline.cli.client import Api, device_path

    Api().call("DELETE", f"{device_path(org, device)}/token")
    print("The token is revoked.")


@app.command()
def delete(
    device: Device,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    wait: Annotated[bool, Option(help="Show progress until its rows are erased.")] = True,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Delete a device and all of its data, for good."""
    from pipeline.cli.client import Api, device_path

    api, path = Api(), device_path(org, device)
    if not yes:
        api.get(path)  # A misspelt id ends here.
        if not confirm(f"Delete {device!r} of {org!r} and all of its data, for good?", err=True):
            raise Refused("nothing was deleted")
    progress, told = api.call("DELETE", path), ""
    print(f"{device!r} has left all reads. The rest goes on even if you stop this command.", file=sys.stderr)
    while wait and progress["state"] in ("queued", "erasing"):
        if told != _worded(progress):
            print(told := _worded(progress), file=sys.stderr)
        time.sleep(_POLL_SECONDS)
        progress = api.get(f"{path}/deletion")
    _show_progress(progress, as_json)


@app.command()
def deletion(device: Device, org: Org = "default", as_json: AsJson = False) -> None:
    """Show how far a device's deletion has come."""
    from pipeline.cli.client import Api, device_path

    progress = Api().get(f"{device_path(org, device)}/deletion")
    _show_progress(progress, as_json)


def _show(answer: Any, as_json: bool) -> None:
    if as_json:
        return print_json(answer)
    rows = [
        (
            each["id"],
            each["profile"],
            "online" if each["online"] else "offline",
            shown_time(each["last_seen"]),
        )
        for each in (answer if isinstance(answer, list) else [answer])
    ]
    return print_table(["id", "profile", "state", "last seen"], rows)


def _show_progress(progress: dict[str, Any], as_json: bool) -> None:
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
