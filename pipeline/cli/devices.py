"""`tidemark device`: devices, their profiles and their tokens."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from pipeline.cli import forgetting
from pipeline.cli.options import AsJson, Org
from pipeline.cli.output import print_json, print_table, shown_time

app = Typer(help="Devices, their profiles and their tokens.", no_args_is_help=True)

Device = Annotated[str, Argument(help="The device's id.")]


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


app.command()(forgetting.delete)
app.command()(forgetting.deletion)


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
