"""`tidemark demo`: the local stack, with a fleet that sends to it and the console open."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pipeline.cli.up import API_PORT, describe, local_stack
from pipeline.clock import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, now_ms
from pipeline.settings import PREFIX, Settings

if TYPE_CHECKING:
    from pipeline.ingest.fleet import Fleet
    from pipeline.ingest.producer import Producer
    from pipeline.local.stack import Stack
    from pipeline.store.clickhouse import Store

_DEVICES = 24
# Each stretch of history: how long ago it starts, and the time between a pump's readings.
_HISTORY_MS = ((30 * DAY_MS, 30 * MINUTE_MS), (3 * DAY_MS, MINUTE_MS))
_REPORT_SECONDS = 5
_PATIENCE_SECONDS = 60

_THINGS_TO_TRY = """
{devices} pumps are sending. In another terminal, try:

  {command} latest pump-07
  {command} watch pump-07
  {command} history pump-07 --key temperature --from -2d --resolution hour
  {command} sql "SELECT device, max(max) FROM rollup_1h WHERE key = 'temperature' GROUP BY device"
  {command} export pump-07.csv --device pump-07 --from -1d
  {command} import pump-07.csv --device my-sensor --ignore device
"""


def demo(
    data: Annotated[Path | None, Option(metavar="DIR", help="Where the data is kept.")] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The HTTP API's port. 0 takes free ports.")
    ] = API_PORT,
    browser: Annotated[bool, Option("--open/--no-open", help="Open the console in a browser.")] = True,
) -> None:
    """Run the local stack with a simulated fleet and a month of its history, until Ctrl-C."""
    from pipeline.ingest.fleet import Fleet
    from pipeline.ingest.producer import Producer
    from pipeline.store.clickhouse import Store

    with suppress(KeyboardInterrupt), local_stack(data, port) as stack:
        print(describe(stack), "", "Storing the fleet's history…", sep="\n", flush=True)
        settings = _settings_of(stack)
        store, fleet = Store(settings), Fleet(_DEVICES)
        with Producer(settings=settings) as producer, _signed_in_address(stack) as address:
            _store_history(producer, fleet, store)
            print(_THINGS_TO_TRY.format(devices=_DEVICES, command=_command(stack.folder.path)))
            # Output that is no terminal may be a log, which is no place for a key.
            shown = address if sys.stdout.isatty() else f"{stack.api.url} (its key is in {stack.folder.env})"
            print(f"The console is at {shown}\n", flush=True)
            if browser:
                _open(address)
            _keep_sending(producer, fleet, store)


def _settings_of(stack: "Stack") -> Settings:
    """The stack's own addresses outrank any in the environment, so made-up data reaches no other cluster."""
    own: dict[str, Any] = {name.removeprefix(PREFIX).lower(): text for name, text in stack.variables.items()}
    return Settings(**own)


def _store_history(producer: "Producer", fleet: "Fleet", store: "Store") -> None:
    """From where an earlier demo stopped. Returns once it is stored, or has had its time."""
    sql = """
        SELECT toUnixTimestamp64Milli(max(ts)) AS ms FROM latest WHERE org = 'default' AND device = 'pump-00'
    """
    newest_ms, now, expected = store.rows(sql)[0]["ms"], now_ms(), _totals(store)[0]
    if not newest_ms:
        _introduce(producer, now)
    ends_ms = [now - ago_ms for ago_ms, _ in _HISTORY_MS[1:]] + [now]
    for (ago_ms, step_ms), end_ms in zip(_HISTORY_MS, ends_ms, strict=True):
        start_ms = max(now - ago_ms, newest_ms + 1)
        if (steps := (end_ms - start_ms) // step_ms) > 0:
            producer.send_batch(messages := fleet.messages(_DEVICES * steps, start_ms, end_ms))
            expected += len(messages)
    producer.flush()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _totals(store)[0] < expected and time.monotonic() < deadline:
        time.sleep(0.2)


def _introduce(producer: "Producer", now: int) -> None:
    """Attributes for each pump, and two with wrong clocks, so that there are dead letters to see."""
    for number in range(_DEVICES):
        attributes = {
            "model": ("TP-40", "TP-65", "TP-80")[number % 3],
            "site": ("North works", "Harbour", "Reservoir", "East intake")[number // 6],
            "firmware": f"2.{4 + number % 2}.1",
            "serial": f"{7_310_400 + 137 * number:09}",
        }
        producer.send(f"pump-{number:02}", attributes, kind="attributes")
    for minutes in range(3):
        producer.send("pump-13", {"pressure": 3.9}, ts=(now - minutes * MINUTE_MS) // SECOND_MS)
    producer.send("pump-21", {"pressure": 4.2}, ts=now + 2 * HOUR_MS)


def _keep_sending(producer: "Producer", fleet: "Fleet", store: "Store") -> None:
    from pipeline.ingest.simulator import send_live

    # On a terminal each report takes the last one's place, so that the suggestions stay in sight.
    next_report, end = time.monotonic(), "\r" if sys.stdout.isatty() else "\n"
    for _ in send_live(producer, fleet, rate=_DEVICES):
        if time.monotonic() > next_report:
            messages, points = _totals(store)
            print(f"{messages:,} messages have arrived, and {points:,} data points are stored.", end=end)
            sys.stdout.flush()
            next_report = time.monotonic() + _REPORT_SECONDS


def _totals(store: "Store") -> tuple[int, int]:
    from pipeline.retrying import patiently

    sql = "SELECT sum(messages) AS messages, sum(data_points) AS points FROM usage WHERE org = 'default'"
    (totals,) = patiently(lambda: store.rows(sql), _PATIENCE_SECONDS)
    return totals["messages"], totals["points"]


def _command(data: Path) -> str:
    """What runs this Tidemark, on this data, in another terminal in the same folder."""
    program = Path(sys.executable).with_name("tidemark")
    if not program.exists():
        words = [sys.executable, "-m", "pipeline"]
    elif shutil.which("tidemark") == str(program) and "VIRTUAL_ENV" not in os.environ:
        words = ["tidemark"]
    else:
        words = [str(program.relative_to(Path.cwd()) if Path.cwd() in program.parent.parents else program)]
    usual = data == Settings.model_construct().data
    return ("" if usual else f"{PREFIX}DATA={shlex.quote(str(data))} ") + shlex.join(words)


@contextmanager
def _signed_in_address(stack: "Stack") -> Iterator[str]:
    """Other users can read a browser's command line, so its key is for one organisation and one run."""
    import httpx

    headers = {"Authorization": f"Bearer {stack.variables[f'{PREFIX}API_KEY']}"}
    keys = f"{stack.api.url}/api/v1/orgs/default/api-keys"
    with httpx.Client(headers=headers, timeout=_PATIENCE_SECONDS, trust_env=False) as api:
        made = api.post(keys, json={"scope": "manage"}).raise_for_status().json()
        try:
            yield f"{stack.api.url}/#key={made['key']}"
        finally:
            with suppress(httpx.HTTPError):
                api.delete(f"{keys}/{made['id']}", timeout=5)


def _open(address: str) -> None:
    """In a process apart, which nothing waits for and Ctrl-C does not reach."""
    # Without a screen, `webbrowser` would start a text browser.
    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-P", "-m", "webbrowser", "-t", address]
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
