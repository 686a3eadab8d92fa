"""`tidemark serve`."""

import os
import signal
from typing import Annotated

from typer import Option

from pipeline.cli import runtime
from pipeline.cli.up import API_PORT
from pipeline.logs import start_logging
from pipeline.settings import Settings


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = API_PORT,
) -> None:
    """Serve the HTTP API, the gateway and the console. Several can run side by side."""
    runtime.use_one_core()
    # uvicorn passes a signal on once it has stopped. No thread that waits for an engine may delay the exit.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    from pipeline.api.server import run_server

    settings = Settings.load()
    start_logging(settings)
    run_server(settings, host, port)
