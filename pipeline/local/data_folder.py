"""The local stack's folder: its lock, its secrets and the `env` file that other commands read."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.errors import Refused

_PRIVATE = 0o700


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.env = self.path / "env"
        self.kafka = self.path / "kafka"
        self.clickhouse = self.path / "clickhouse"
        self.logs = self.path / "logs"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and hold it. The lock goes with this process, however it ends."""
        lock = FileLock(self.path / "lock", blocking=False)
        try:
            self._create()
            lock.acquire()
        except Timeout:
            raise Refused(f"the data folder {self.path} is in use by another `tidemark up`") from None
        except OSError as error:
            raise Refused(f"the data folder {self.path} cannot be used: {error.strerror}") from None
        try:
            # The file's presence says that the stack is ready, and kill -9 leaves an old one behind.
            self.env.unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def secret(self, name: str) -> str:
        """A random value, made at first use and the same ever after."""
        file = self.path / "secrets.json"
        known: dict[str, str] = json.loads(file.read_text()) if file.exists() else {}
        if name not in known:
            known[name] = secrets.token_hex(24)
            write_private(file, json.dumps(known))
        return known[name]

    @contextmanager
    def published(self, variables: Mapping[str, str]) -> Iterator[None]:
        write_private(self.env, "".join(f"{name}={value}\n" for name, value in variables.items()))
        try:
            yield
        finally:
            self.env.unlink(missing_ok=True)

    def _create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # A folder that holds other things keeps its mode; what goes into it is private all the same.
        if not any(self.path.iterdir()):
            self.path.chmod(_PRIVATE)
        for folder in self.kafka, self.clickhouse, self.logs:
            folder.mkdir(_PRIVATE, exist_ok=True)


def write_private(path: Path, text: str) -> None:
    """The file has mode 0600 from its first byte, and appears whole."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
