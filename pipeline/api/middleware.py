"""What happens to every request before it is routed, and after it is answered."""

import time
from functools import cache
from http import HTTPMethod
from urllib.parse import unquote_to_bytes

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline import metrics
from pipeline.api.errors import ApiError, error_response
from pipeline.api.shares import Shares
from pipeline.errors import Refused
from pipeline.messages.limits import MAX_MESSAGE_BYTES, Reason

_REQUEST_BYTES = 16 << 10
"""What a request takes besides its body. Counting it bounds the number of small requests too."""
_METHODS = frozenset(method.value for method in HTTPMethod)


class RequestMiddleware:
    """Routes on the path as sent, so that `%2F` divides nothing; bounds the body; counts the answer.

    A body counts against the share of `scope["org"]`, which the access check sets before the body is read.
    """

    def __init__(self, app: ASGIApp, body_bytes: Shares) -> None:
        self._app, self._body_bytes = app, body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, body_bytes, held_bytes = time.perf_counter(), 0, 0

        async def bounded() -> Message:
            nonlocal body_bytes, held_bytes
            message = await receive()
            body_bytes += len(message.get("body", b""))
            if body_bytes > MAX_MESSAGE_BYTES:
                raise ApiError(413, Reason.TOO_LARGE, f"the body is over {MAX_MESSAGE_BYTES >> 20} MiB")
            if "org" in scope and (more := body_bytes + _REQUEST_BYTES - held_bytes) > 0 and body_bytes:
                self._body_bytes.take(scope["org"], more)
                held_bytes += more
            return message

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                # A template, never the path: that may hold a token.
                route = getattr(scope.get("route"), "path_format", "other")
                method = scope["method"] if scope["method"] in _METHODS else "other"
                requests, duration = _meters(route, method, message["status"])
                requests.inc()
                duration.observe(time.perf_counter() - started)
            await send(message)

        scope["path"] = scope["raw_path"].decode("latin-1")
        app = self._app
        try:
            unquote_to_bytes(scope["raw_path"] + b"?" + scope["query_string"]).decode()
        except UnicodeDecodeError:
            app = error_response(Refused("the address is not percent-encoded UTF-8"))
        try:
            await app(scope, bounded, counted)
        finally:
            if held_bytes:
                self._body_bytes.release(scope["org"], held_bytes)


@cache
def _meters(route: str, method: str, status: int) -> tuple[Counter, Histogram]:
    return metrics.http_requests.labels(route, method, status), metrics.http_duration.labels(route, method)
