"""`tidemark latest`, `history`, `recent` and `usage`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from pipeline.cli.options import AsJson, Device, Org
from pipeline.cli.output import count, print_json, print_table, shown_time
from pipeline.cli.times import From, To, api_time
from pipeline.clock import now_ms

Keys = Annotated[list[str] | None, Option("--key", help="Repeats. Default: all.")]

_FIGURES = ("count", "min", "avg", "max", "last", "sum")
_PAGE_ROWS = 10_000


def latest(
    devices: Annotated[list[str] | None, Argument(help="Their ids. Default: all.")] = None,
    keys: Keys = None,
    attributes: Annotated[bool, Option("--attributes", help="Show client attributes instead.")] = False,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Show the latest value of each key."""
    from pipeline.cli.client import Api, device_path, org_path

    api, single = Api(), len(devices or ()) == 1
    if attributes and not devices:
        devices = [each["id"] for page in api.pages(f"{org_path(org)}/devices") for each in page["devices"]]
    if single or attributes:
        what = "attributes" if attributes else "latest"
        found = {each: api.get(f"{device_path(org, each)}/{what}", key=keys) for each in devices or ()}
    else:
        pages = api.pages(f"{org_path(org)}/latest", device=devices, key=keys)
        found = {device: values for page in pages for device, values in page["devices"].items()}
    if as_json:
        return print_json(next(iter(found.values())) if single else found)
    rows = [
        (device, key, shown_time(each["ts"]), each["value"])[single:]
        for device, values in found.items()
        for key, each in values.items()
    ]
    return print_table(["device", "key", "time", "value"][single:], rows)


def history(
    device: Device,
    keys: Keys = None,
    start: From = None,
    to: To = None,
    resolution: Annotated[str, Option(help="auto, raw, minute, hour or day.")] = "auto",
    interval: Annotated[str | None, Option(help="A bucket width, such as 15m.")] = None,
    timezone: Annotated[str | None, Option(help="Show this zone's days, such as Europe/Istanbul's.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Stop after this many rows.")] = None,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Show a device's readings, oldest first. The default is the last 24 hours."""
    from pipeline.cli.client import Api, device_path

    api, now = Api(), now_ms()
    if to is None and start and start.startswith("-"):
        to = "now"  # By one clock, so that `--from -24h` is not a little over 24 hours.
    query = {"from": api_time(start, now), "to": api_time(to, now), "key": keys, "resolution": resolution}
    query |= {"interval": interval, "timezone": timezone}
    rows: list[dict[str, Any]] = []
    page: dict[str, Any] = {"next": None}
    while True:
        wanted = min(limit - len(rows), _PAGE_ROWS) if limit else _PAGE_ROWS
        page = api.get(f"{device_path(org, device)}/history", **query, limit=wanted, cursor=page["next"])
        rows += page["rows"]
        if not page["next"] or len(rows) == limit:
            break
    if "kept_from" in page:
        print(kept_from_note(page["resolution"], page["kept_from"]), file=sys.stderr)
    if as_json:
        return print_json(page | {"rows": rows})
    if page["resolution"] == "raw":
        names = keys or sorted({key for row in rows for key in row["values"]})
        lines = [(shown_time(row["ts"]), *map(row["values"].get, names)) for row in rows]
        print_table(["time", *names], lines)
    else:
        lines = [
            (shown_time(row["ts"]), key, *(_rounded(figures[name]) for name in _FIGURES))
            for row in rows
            for key, figures in row["values"].items()
        ]
        print_table(["time", "key", *_FIGURES], lines)
        if not lines or set(keys or ()) - {line[1] for line in lines}:
            print("Only numbers roll up: --resolution raw shows texts, booleans and JSON.", file=sys.stderr)
    more = " There are more past --limit." if page["next"] else ""
    return print(f"{len(rows):,} row(s) from the {page['resolution']} level.{more}", file=sys.stderr)


def kept_from_note(level: str, kept_from_ms: int) -> str:
    return f"The {level} level is kept from {shown_time(kept_from_ms)}, so nothing earlier is included."


def recent(device: Device, keys: Keys = None, org: Org = "default", as_json: AsJson = False) -> None:
    """Show each key's recent events, oldest first."""
    from pipeline.cli.client import Api, device_path

    windows = Api().get(f"{device_path(org, device)}/recent", key=keys)
    if as_json:
        return print_json(windows)
    rows = [(name, shown_time(each["ts"]), each["value"]) for name, held in windows.items() for each in held]
    return print_table(["key", "time", "value"], rows)


def usage(start: From = None, to: To = None, org: Org = "default", as_json: AsJson = False) -> None:
    """Show messages and stored data points by UTC day. The default is this month."""
    from pipeline.cli.client import Api, org_path

    now = now_ms()
    used = Api().get(f"{org_path(org)}/usage", **{"from": api_time(start, now), "to": api_time(to, now)})
    if as_json:
        return print_json(used)
    days = [*((shown_time(day["day"])[:10], day) for day in used["days"]), ("total", used)]
    rows = [(name, count(each["messages"]), count(each["data_points"])) for name, each in days]
    return print_table(["day", "messages", "data points"], rows)


def _rounded(figure: float | None) -> float | None:
    """Hides the noise that adding doubles leaves in the last digits."""
    return float(f"{figure:.12g}") if isinstance(figure, float) else figure
