"""Read a device's windows from the worker that owns it, or else from the database."""

import hmac
import logging
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

import httpx
import msgspec
import pyarrow as pa

from pipeline.control.state import ControlState
from pipeline.messages.homes import homes
from pipeline.settings import Settings, required
from pipeline.store.clickhouse import Store
from pipeline.store.windows import stored_windows

log = logging.getLogger(__name__)

WINDOWS_PATH = "/windows"
SIGNATURE_HEADER = "Tidemark-Signature"

_TIMEOUT_SECONDS = 2.0


class WindowRequest(msgspec.Struct, frozen=True):
    org: str
    device: str
    incarnation: int
    epoch: int
    """The newest claim of the device's home that the asker knows. A worker answers only under that claim."""
    keys: list[str] = []
    """Empty for all."""

    @property
    def key(self) -> str:
        return f"{self.org}/{self.device}"


def home_of(state: ControlState, key: str) -> int:
    return int(homes(pa.array([key]), state.homes.count)[0])


def signature(settings: Settings, body: bytes) -> str | None:
    """Proof that the asker could read the same from ClickHouse. None when that has no password."""
    password = urlsplit(required(settings.clickhouse, "clickhouse").get_secret_value()).password
    return (
        hmac.new(unquote(password).encode(), b"windows:" + body, "sha256").hexdigest() if password else None
    )


class WindowReader:
    """Safe to share between threads. Calls block."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._client = httpx.Client(timeout=_TIMEOUT_SECONDS, trust_env=False)

    def read(
        self, state: ControlState, org: str, device: str, keys: Sequence[str] = ()
    ) -> tuple[pa.Table, str]:
        """As `stored_windows`, and from where: `memory` or `database`. `state` must be freshly synced."""
        incarnation = state.incarnation(org, device)
        if owner := state.owners.get(home_of(state, f"{org}/{device}")):
            held = self._ask(owner.address, WindowRequest(org, device, incarnation, owner.epoch, list(keys)))
            if held is not None:
                return held, "memory"
        return stored_windows(self._store, org, device, incarnation, keys), "database"

    def close(self) -> None:
        self._client.close()

    def _ask(self, address: str, request: WindowRequest) -> pa.Table | None:
        body = msgspec.json.encode(request)
        if not (signed := signature(self._settings, body)):
            return None
        try:
            answer = self._client.post(
                address + WINDOWS_PATH, content=body, headers={SIGNATURE_HEADER: signed}
            )
            return pa.ipc.open_stream(answer.raise_for_status().content).read_all()
        except (httpx.HTTPError, pa.ArrowException) as error:
            log.debug("the worker at %s gave no windows: %s", address, error)
            return None
