"""`tidemark flow`."""

import sys
from typing import Annotated, Any, Literal

from typer import Argument, FileBinaryRead, Option, Typer

from pipeline.cli.options import AsJson, Org
from pipeline.cli.output import print_json, print_table, shown, shown_time
from pipeline.errors import Refused

app = Typer(help="Show, save and try the flows that decide what is stored.", no_args_is_help=True)

_NAME = "root, or a profile."
Name = Annotated[str, Argument(help=_NAME)]
NameOption = Annotated[str, Option("--name", help=_NAME)]


@app.command("list")
def list_flows(org: Org = "default", as_json: AsJson = False) -> None:
    """List the flows in force."""
    answer = _call("GET", org)
    _print_versions(answer, "flows", as_json)
    for flow in answer["flows"]:
        if flow["error"]:
            print(f"tidemark: {shown(flow['name'])} needs mending: {shown(flow['error'])}", file=sys.stderr)


@app.command()
def show(
    name: Name = "root",
    version: Annotated[int | None, Option(help="An earlier version.")] = None,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Print a flow as it was saved."""
    from pipeline.cli.client import Api

    path = _path(org, name) + ("" if version is None else f"/versions/{version}")
    with Api().stream("GET", path, headers={"Accept": "application/json" if as_json else "*/*"}) as response:
        sys.stdout.buffer.write(response.read().removesuffix(b"\n") + b"\n")


@app.command()
def apply(
    file: Annotated[FileBinaryRead, Argument(help="YAML or JSON, or - for standard input.")],
    name: NameOption = "root",
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Check a flow and save it. It governs the messages that arrive from now on."""
    _print_saved(_call("PUT", org, name, content=file.read()), as_json)


@app.command()
def versions(name: Name = "root", org: Org = "default", as_json: AsJson = False) -> None:
    """List a flow's versions."""
    from pipeline.cli.client import Api

    found = [each for page in Api().pages(_path(org, name, "versions")) for each in page["versions"]]
    _print_versions({"versions": found}, "versions", as_json)


@app.command()
def restore(name: Name, version: int, org: Org = "default", as_json: AsJson = False) -> None:
    """Save an earlier version as the newest."""
    _print_saved(_call("POST", org, name, "versions", str(version), "restore"), as_json)


@app.command()
def delete(name: Name, org: Org = "default") -> None:
    """Delete a flow, and keep its versions. Deleting root restores the default."""
    _call("DELETE", org, name)
    print("The root flow is the default again." if name == "root" else f"Deleted {shown(name)}.")


@app.command()
def apply_to_backlog(org: Org = "default", as_json: AsJson = False) -> None:
    """Run the messages that still wait through the flows now in force, and not those of their arrival."""
    from pipeline.cli.client import Api, org_path

    answer = Api().call("POST", f"{org_path(org)}/backlog/apply-flows")
    if as_json:
        print_json(answer)
    else:
        print(f"Messages that arrived by {shown_time(answer['arrived_by'])} run the flows now in force.")


@app.command("test")
def try_out(
    payload: Annotated[str, Argument(help="JSON as a device would post it, or - for standard input.")],
    name: NameOption = "root",
    file: Annotated[FileBinaryRead | None, Option(help="Try this flow instead of the saved one.")] = None,
    device: Annotated[str, Option(help="Whose latest values the flow sees.")] = "test",
    kind: Literal["telemetry", "attributes"] = "telemetry",
    metadata: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Repeats.")] = None,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Show what each block makes of a payload, and what would be saved. Nothing changes."""
    import msgspec

    if not all("=" in each for each in metadata or ()):
        raise Refused("--metadata takes NAME=VALUE")
    try:
        request = {
            "payload": msgspec.json.decode(
                sys.stdin.buffer.read() if payload == "-" else payload, type=msgspec.Raw
            ),
            "flow": file.read().decode("utf-8-sig") if file else None,
            "device": device,
            "kind": kind,
            "metadata": dict(each.split("=", 1) for each in metadata or ()),
        }
        content = msgspec.json.encode(request)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"the payload is wrong: {error}") from None
    except UnicodeError:
        raise Refused("the flow, the payload and the options must be UTF-8 text") from None
    answer = _call("POST", org, name, "test", content=content)
    if as_json:
        print_json(answer)
        return
    for record in answer["records"]:
        print(f"{shown_time(record['ts'])}  {shown(record['input'])}")
        print_table(("line", "block", "outcome", "values"), map(_step_row, record["steps"]))
        print(_verdict(record), end="\n\n")


def _path(org: str, *parts: str) -> str:
    from pipeline.cli.client import org_path, segment

    return "/".join([org_path(org), "flows", *map(segment, parts)])


def _call(method: str, org: str, *parts: str, **options: Any) -> Any:
    from pipeline.cli.client import Api

    return Api().call(method, _path(org, *parts), **options)


def _print_versions(answer: Any, field: str, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    rows = (
        (
            each["name"],
            each["version"],
            shown_time(each["saved_at"]) or "default",
            "deleted" * each["deleted"],
        )
        for each in answer[field]
    )
    print_table(("name", "version", "saved", ""), rows)


def _print_saved(saved: Any, as_json: bool) -> None:
    if as_json:
        print_json(saved)
        return
    print(f"Saved {shown(saved['name'])}, version {saved['version']}.")
    if saved["warning"]:
        print(f"tidemark: {saved['warning']}", file=sys.stderr)


def _step_row(step: Any) -> tuple[Any, ...]:
    return step["line"], step["block"], step["outcome"], step.get("latest", step["values"])


def _verdict(record: Any) -> str:
    if record["error"]:
        return f"Would be a flow_error: {shown(record['error'])}"
    if record["dropped"]:
        return f"Would be dropped: {record['dropped']}"
    if not record["values"]:
        return "Nothing would be saved."
    saved = f"Would be saved as {record['saved_as']}: {shown(record['values'])}"
    return saved + (
        f", without {shown(record['skipped_keys'])}: the plan has no room" if record["skipped_keys"] else ""
    )
