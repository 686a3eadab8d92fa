"""A peer's process, which serves HTTP on loopback."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx

from benchmarks.databases.database import PATIENCE_SECONDS
from pipeline.local.process import Process


class Server(Process):
    def __init__(self, name: str, command: Sequence[str], folder: Path, address: str) -> None:
        # An empty environment, since variables could override the settings that keep it on loopback.
        super().__init__(name, command, folder / "server.log", environment={})
        self._http = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=PATIENCE_SECONDS)

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self._http.get("/ping").is_success
        return False

    def get(self, path: str, **parameters: str | int) -> httpx.Response:
        return self._checked(self._http.get(path, params=parameters))

    def write(self, lines: bytes) -> None:
        self._checked(self._http.post("/write", params={"precision": "ms"}, content=lines))

    def __exit__(self, *_: object) -> None:
        self._http.close()
        self.stop()

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if not response.is_success:
            raise RuntimeError(f"{self.name} answered {response.status_code}: {response.text[:1000]}")
        return response
