"""`tidemark simulate`."""

import math
import time
from contextlib import suppress
from typing import Annotated

from rich.console import Console
from typer import Option

from pipeline.cli.options import Org


def simulate(
    devices: Annotated[int, Option(min=1, max=10_000_000, help="How many devices report.")] = 100,
    rate: Annotated[
        float, Option(min=0, help="Readings a second in all; 0 for as many as can be sent.")
    ] = 100,
    seconds: Annotated[float, Option(min=0, help="How long to run; 0 for until Ctrl-C.")] = 0,
    resends: Annotated[float, Option(min=0, max=0.5, help="The share of messages sent twice.")] = 0.01,
    late: Annotated[float, Option(min=0, max=0.5, help="The share of messages held up.")] = 0.01,
    seed: int = 0,
    org: Org = "default",
) -> None:
    """Send readings from a made-up fleet of pumps, with resends and late arrivals."""
    from pipeline.broker.topics import MESSAGES, Topics
    from pipeline.ingest.fleet import Fleet
    from pipeline.ingest.producer import Producer
    from pipeline.ingest.simulator import send_live
    from pipeline.settings import Settings

    Topics(Settings.load()).describe(MESSAGES)  # Says at once why, if Kafka cannot take them.
    fleet = Fleet(devices, org, resends=resends, late=late, seed=seed)
    started, sent = time.monotonic(), 0
    with (
        Producer() as producer,
        Console(stderr=True).status("Sending") as status,
        suppress(KeyboardInterrupt),
    ):
        for count in send_live(producer, fleet, rate or math.inf, seconds or math.inf):
            sent += count
            status.update(f"Sent {sent:,} messages. Ctrl-C stops.")
    print(f"Sent {sent:,} messages, {sent / (time.monotonic() - started):,.0f} a second.")
