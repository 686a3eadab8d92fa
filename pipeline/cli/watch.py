"""`tidemark watch`."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from typer import Argument, Option

from pipeline.cli.options import AsJson, Org
from pipeline.cli.output import print_json, shown, shown_time
from pipeline.errors import Refused, Unavailable

_RECONNECT_SECONDS = 2


def watch(
    devices: Annotated[list[str] | None, Argument(metavar="[DEVICE]...", help="Default: all.")] = None,
    keys: Annotated[list[str] | None, Option("--key", help="Only this key. Repeats.")] = None,
    org: Org = "default",
    as_json: AsJson = False,
) -> None:
    """Print the latest values, then each one that moves, until Ctrl-C."""
    from pipeline.cli.client import Api, org_path

    api, has_connected = Api(), False
    while True:
        try:
            with api.stream("GET", f"{org_path(org)}/live", {"device": devices, "key": keys}) as response:
                has_connected = True
                for event in _events(response.iter_bytes()):
                    if as_json:
                        print_json(event)
                    else:
                        cells = shown_time(event["ts"]), event["device"], event["key"], event["value"]
                        print(*map(shown, cells), sep="  ")
        except Unavailable as outage:
            if not has_connected:
                raise
            print(f"tidemark: {outage}; connecting again", file=sys.stderr)
        time.sleep(_RECONNECT_SECONDS)


def _events(chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Splits bytes, since httpx's own lines also end at U+2028, which a value may hold."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for event in (json.loads(line[6:]) for line in lines if line.startswith(b"data: ")):
            if error := event.get("error"):
                raise (Unavailable if error["code"] == "unavailable" else Refused)(error["message"])
            yield event
        sys.stdout.flush()
