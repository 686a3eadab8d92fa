"""`tidemark demo`: the local stack, with a fleet that sends to it."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Option

from pipeline.cli.up import API_PORT, describe, local_stack
from pipeline.settings import PREFIX, Settings

if TYPE_CHECKING:
    from pipeline.store.clickhouse import Store

_DEVICES = 24
_HISTORY_DAYS = 3
_REPORT_SECONDS = 5

_THINGS_TO_TRY = """
{devices} pumps are sending. In another terminal, try:

  {command} latest pump-07
  {command} watch pump-07
  {command} history pump-07 --key temperature --from -2d --resolution hour
  {command} sql "SELECT device, max(max) FROM rollup_1h WHERE key = 'temperature' GROUP BY device"
  {command} import readings.csv --device my-sensor
"""


def demo(
    data: Annotated[Path | None, Option(metavar="DIR", help="Where the data is kept.")] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The HTTP API's port. 0 takes free ports.")
    ] = API_PORT,
) -> None:
    """Run the local stack with a simulated fleet and a few days of its history, until Ctrl-C."""
    with suppress(KeyboardInterrupt), local_stack(data, port) as stack:
        print(describe(stack))
        command = "tidemark" if data is None else f"{PREFIX}DATA={data} tidemark"
        print(_THINGS_TO_TRY.format(devices=_DEVICES, command=command), flush=True)
        _run_fleet(Settings(_env_file=stack.folder.env))


def _run_fleet(settings: Settings) -> None:
    from pipeline.ingest.fleet import Fleet
    from pipeline.ingest.producer import Producer
    from pipeline.ingest.simulator import send_history, send_live
    from pipeline.store.clickhouse import Store

    store, fleet, console = Store(settings), Fleet(_DEVICES), Console(highlight=False)
    with Producer(settings=settings) as producer:
        if not _totals(store)[0]:
            minutes = _HISTORY_DAYS * 24 * 60
            sum(send_history(producer, fleet, _DEVICES * minutes, 60 * minutes))
        next_report = time.monotonic() + 2
        for _ in send_live(producer, fleet, rate=_DEVICES):
            if time.monotonic() > next_report:
                messages, points = _totals(store)
                console.print(f"{messages:,} messages have arrived, and {points:,} data points are stored.")
                next_report += _REPORT_SECONDS


def _totals(store: "Store") -> tuple[int, int]:
    from pipeline.retrying import patiently

    sql = "SELECT sum(messages) AS messages, sum(data_points) AS points FROM usage WHERE org = 'default'"
    (totals,) = patiently(lambda: store.rows(sql), 60)
    return totals["messages"], totals["points"]
