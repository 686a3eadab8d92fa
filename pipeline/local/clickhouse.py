"""Embedded ClickHouse as a server process on loopback."""

import os
import secrets
import sys
from pathlib import Path
from urllib.parse import quote

from pipeline.local.ports import HOST, free_port, require_free
from pipeline.local.process import Process

USER = "default"
PASSWORD_VARIABLE = "CLICKHOUSE_PASSWORD"


class ClickHouseServer(Process):
    """A server that keeps its data in `folder`. `url` names `database`, which is for its user to create."""

    ready_text = "ClickHouse is ready"

    def __init__(
        self,
        folder: Path,
        port: int = 0,
        *,
        password: str | None = None,
        database: str = "tidemark",
        log: Path | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self.port = port or free_port()
        self.user = USER
        self.password = password or secrets.token_hex(16)
        self.address = f"http://{HOST}:{self.port}"
        self.url = self.url_for(database)
        super().__init__(
            "ClickHouse",
            [sys.executable, "-P", "-m", "pipeline.local.endpoint", str(self.folder), str(self.port)],
            log or self.folder / "clickhouse.log",
            {**os.environ, PASSWORD_VARIABLE: self.password, "TZ": "UTC"},
        )

    def url_for(self, database: str) -> str:
        return f"http://{self.user}:{quote(self.password, safe='')}@{HOST}:{self.port}/{database}"

    def start(self) -> None:
        require_free(self.port, self.name)
        self.folder.mkdir(parents=True, exist_ok=True)
        super().start()
