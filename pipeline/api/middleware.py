"""What happens to every request before it is routed, and after it is answered."""

import time
from functools import cache
from http import HTTPMethod
from urllib.parse import unquote_to_bytes

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline import metrics
from pipeline.api.errors import ApiError, error_response
from pipeline.errors import Refused
from pipeline.messages.limits import MAX_MESSAGE_BYTES, Reason

_METHODS = frozenset(method.value for method in HTTPMethod)


class RequestMiddleware:
    """Routes on the path as sent, so that `%2F` divides nothing; bounds the body; counts the answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, body_bytes = time.perf_counter(), 0

        async def bounded() -> Message:
            nonlocal body_bytes
            message = await receive()
            body_bytes += len(message.get("body", b""))
            if body_bytes > MAX_MESSAGE_BYTES:
                raise ApiError(413, Reason.TOO_LARGE, f"the body is over {MAX_MESSAGE_BYTES >> 20} MiB")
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
        await app(scope, bounded, counted)


@cache
def _meters(route: str, method: str, status: int) -> tuple[Counter, Histogram]:
    return metrics.http_requests.labels(route, method, status), metrics.http_duration.labels(route, method)
