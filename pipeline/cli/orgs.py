"""`tidemark org`: organisations, their plans and their API keys."""

import sys
from typing import Annotated, Any

from typer import Argument, Option, Typer

from pipeline.cli.options import AsJson, Org
from pipeline.cli.output import print_json, print_table, shown_time
from pipeline.errors import Refused

app = Typer(help="Organisations, their plans and their API keys.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ORG", help="The organisation's id.")]
RetentionDays = Annotated[str | None, Option(metavar="N|none", help="How long hours and days last.")]
RawDays = Annotated[str | None, Option(metavar="N", help="How long raw rows last.")]
MaxKeys = Annotated[str | None, Option(metavar="N", help="The most keys that it may store.")]
MonthlyMessages = Annotated[str | None, Option(metavar="N|none", help="The gateway's quota.")]

_LIMITS = ("retention_days", "max_keys", "monthly_messages", "raw_days")


@app.command("list")
def list_orgs(as_json: AsJson = False) -> None:
    """List the organisations that the key may see."""
    from pipeline.cli.client import Api

    _show(Api().get("/orgs")["orgs"], as_json)


@app.command()
def show(org: Id = "default", as_json: AsJson = False) -> None:
    """Show an organisation's plan."""
    from pipeline.cli.client import Api, org_path

    _show(Api().get(org_path(org)), as_json)


@app.command()
def create(
    org: Id,
    retention_days: RetentionDays = None,
    max_keys: MaxKeys = None,
    monthly_messages: MonthlyMessages = None,
    raw_days: RawDays = None,
    as_json: AsJson = False,
) -> None:
    """Create an organisation."""
    from pipeline.cli.client import Api

    plan = _plan(retention_days, max_keys, monthly_messages, raw_days)
    _show(Api().call("POST", "/orgs", json={"id": org} | plan), as_json)


@app.command()
def update(
    org: Id,
    retention_days: RetentionDays = None,
    max_keys: MaxKeys = None,
    monthly_messages: MonthlyMessages = None,
    raw_days: RawDays = None,
    confirm: Annotated[bool, Option("--confirm", help="Erase what a shorter retention leaves out.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change a plan. Without --confirm, a shorter retention only reports what would go."""
    from pipeline.cli.client import Api, org_path

    plan = _plan(retention_days, max_keys, monthly_messages, raw_days)
    _show(Api().call("PATCH", org_path(org), {"confirm": confirm}, json=plan), as_json)


@app.command()
def keys(org: Org = "default", as_json: AsJson = False) -> None:
    """List the API keys."""
    from pipeline.cli.client import Api, org_path

    held = Api().get(f"{org_path(org)}/api-keys")["api_keys"]
    if as_json:
        return print_json(held)
    rows = [(each["id"], each["scope"], shown_time(each["created_at"])) for each in held]
    return print_table(["id", "scope", "created"], rows)


@app.command()
def create_key(
    scope: Annotated[str, Argument(help="read, write or manage.")],
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Make an API key, and print it."""
    from pipeline.cli.client import Api, org_path

    made = Api().call("POST", f"{org_path(org)}/api-keys", json={"scope": scope})
    if as_json:
        return print_json(made)
    print(f"The key's id is {made['id']}. The key is shown only this once:", file=sys.stderr)
    return print(made["key"])


@app.command()
def revoke_key(
    key_id: Annotated[str, Argument(metavar="ID", help="As `org keys` lists it.")], org: Org = "default"
) -> None:
    """Revoke an API key."""
    from pipeline.cli.client import Api, org_path, segment

    Api().call("DELETE", f"{org_path(org)}/api-keys/{segment(key_id)}")
    print("The key is revoked.")


def _plan(*limits: str | None) -> dict[str, int | None]:
    plan = {}
    for name, text in zip(_LIMITS, limits, strict=True):
        if text is not None:
            if text != "none" and not text.isdecimal():
                raise Refused(f"--{name.replace('_', '-')} must be a whole number or none, not {text!r}")
            plan[name] = None if text == "none" else int(text)
    return plan


def _show(answer: Any, as_json: bool) -> None:
    if as_json:
        return print_json(answer)
    rows = [
        (org["id"], *("none" if org[name] is None else f"{org[name]:,}" for name in _LIMITS))
        for org in (answer if isinstance(answer, list) else [answer])
    ]
    return print_table(["id", *(name.replace("_", " ") for name in _LIMITS)], rows)
