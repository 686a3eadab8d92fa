"""Tidemark's own commands as child processes."""

import sys
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from pipeline.local.ports import HOST
from pipeline.local.process import Process

# With -P, a folder named `pipeline` in the working folder is not taken for this package.
TIDEMARK = (sys.executable, "-P", "-m", "pipeline")


class Service(Process):
    """A command that answers `/readyz` on `port`."""

    def __init__(
        self, name: str, arguments: list[str], port: int, log: Path, environment: Mapping[str, str]
    ) -> None:
        super().__init__(name, [*TIDEMARK, *arguments], log, environment)
        self.port = port
        self.url = f"http://{HOST}:{port}"

    def is_ready(self) -> bool:
        try:
            with closing(HTTPConnection(HOST, self.port, timeout=2)) as connection:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
