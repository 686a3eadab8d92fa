"""The HTTP API as commands call it. Import it inside a command, so that help stays quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from pipeline.errors import Conflict, NotFound, Refused, TidemarkError, Unavailable
from pipeline.settings import Settings, required

_FAILURES: dict[int, type[TidemarkError]] = {404: NotFound, 409: Conflict, 503: Unavailable}
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def segment(text: str) -> str:
    """Dots too, since clients take `..` for a step up."""
    if not text:
        raise Refused("an id or a name cannot be empty")
    return quote(text, safe="", errors="surrogateescape").replace(".", "%2E")


def org_path(org: str) -> str:
    return f"/orgs/{segment(org)}"


def device_path(org: str, device: str) -> str:
    return f"{org_path(org)}/devices/{segment(device)}"


class Api:
    """Paths start after `/api/v1`. Any failure is a `TidemarkError` with the server's own message."""

    def __init__(self) -> None:
        settings = Settings.load()
        self.url = required(settings.url, "url").rstrip("/")
        key = required(settings.api_key, "api_key").get_secret_value().strip()
        if not (key.isascii() and key.isprintable()):
            raise Refused("TIDEMARK_API_KEY has characters that no key has")
        with self._explained():
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1",
                headers={"Authorization": f"Bearer {key}"},
                timeout=httpx.Timeout(120, connect=10),
                trust_env=httpx.URL(self.url).host not in _LOOPBACK,  # No proxy can reach this machine's.
            )

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, query)

    def call(self, method: str, path: str, query: dict[str, Any] | None = None, **options: Any) -> Any:
        """The answer's JSON, or None if it is empty. `options` are httpx's, such as `json`."""
        with self.stream(method, path, query, **options) as response:
            return self._json(response) if response.read() else None

    def pages(self, path: str, **query: Any) -> Iterator[Any]:
        yield (page := self.get(path, **query))
        while page["next"]:
            yield (page := self.get(path, **query | {"cursor": page["next"]}))

    @contextmanager
    def stream(
        self, method: str, path: str, query: dict[str, Any] | None = None, **options: Any
    ) -> Iterator[httpx.Response]:
        """A successful answer whose body is still to be read. Parameters that are None are left out."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        with self._explained(), self._http.stream(method, path, params=given, **options) as response:
            if not response.is_success:
                response.read()
                kind = _FAILURES.get(
                    response.status_code, Refused if response.is_client_error else TidemarkError
                )
                raise kind(self._json(response)["error"]["message"])
            yield response

    def _json(self, response: httpx.Response) -> Any:
        try:
            answer = response.json()
            if response.is_success or answer["error"]["message"]:
                return answer
        except (ValueError, LookupError, TypeError):
            pass
        raise Unavailable(f"{self.url} answers {response.status_code}, and not as Tidemark's API does")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise Refused("TIDEMARK_URL must look like http://host:port") from None
        except httpx.TransportError as error:
            raise Unavailable(
                f"the API at {self.url} is unavailable: {error or type(error).__name__}"
            ) from None
