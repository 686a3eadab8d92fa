"""JSON in and out as msgspec types, and the OpenAPI document that is made from the same types."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from pipeline.api.backend import backend_of
from pipeline.api.errors import Error
from pipeline.errors import Refused

T = TypeVar("T")

_CHUNK_BYTES = 256 << 10
_REFERENCE = "#/components/schemas/{name}"
_MEANINGS = {
    400: "The request is wrong, and would be again.",
    401: "The key is missing, unknown or revoked.",
    403: "The key's scope or organisation does not allow this.",
    404: "There is no such thing.",
    409: "The request disagrees with what exists.",
    413: "The request is past a size limit.",
    429: "The month's messages are used up.",
    503: "Kafka or ClickHouse is unavailable, or the organisation has its share. See Retry-After.",
    504: "Kafka has the message, but no worker has committed it yet.",
}
_EVERYWHERE = (400, 401, 403, 404, 503)
_components: dict[str, Any] = {}


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A large answer counts against its organisation's share until the client has read it."""
        if len(self.body) <= _CHUNK_BYTES or "org" not in scope:
            await super().__call__(scope, receive, send)
            return
        with backend_of(Request(scope)).resources.unsent_bytes.hold(scope["org"], len(self.body)):
            await send(
                {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
            )
            # The server buffers whatever it is given, and waits for the client only between chunks.
            for start in range(0, len(self.body), _CHUNK_BYTES):
                chunk = self.body[start : start + _CHUNK_BYTES]
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})


def body(kind: type[T]) -> Any:
    """A dependency: the body as `kind`, whatever its Content-Type. Put it after the access check."""

    async def decoded(request: Request) -> T:
        try:
            return msgspec.json.decode(await request.body() or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Refused(f"the body is wrong: {error}".replace("`$.", "`")) from None

    return Depends(decoded)


def json_content(kind: Any) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
    for name, component in components.items():
        assert _components.setdefault(name, component) == component, f"two types are called {name}"
    return {"application/json": {"schema": schema}}


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"description": _MEANINGS[code], "content": json_content(Error)} for code in statuses}


def described(
    returns: Any = None,
    *,
    takes: Any = None,
    status: int = 200,
    errors: Sequence[int] = (),
    content: dict[str, Any] | None = None,
    **operation: Any,
) -> dict[str, Any]:
    """Arguments for a route's decorator. `content` adds other media types; `operation` is OpenAPI."""
    statuses = sorted({*_EVERYWHERE, *errors, *([413] if takes or "requestBody" in operation else [])})
    responses = error_responses(*statuses)
    content = (json_content(returns) if returns else {}) | (content or {})
    responses[status] = {"description": "Done."} | ({"content": content} if content else {})
    if takes:
        optional = isinstance(takes, type) and not any(
            each.required for each in msgspec.structs.fields(takes)
        )
        operation["requestBody"] = {"required": not optional, "content": json_content(takes)}
    return {
        "status_code": status,
        "response_class": Response,
        "response_model": None,
        "responses": responses,
        "openapi_extra": operation,
    }


def complete_document(app: FastAPI) -> None:
    """Add the msgspec types, and take out FastAPI's 422, which is a 400 here."""
    document = app.openapi()
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    # JSON Schema's patterns are JavaScript's, which have no \Z.
    schemas |= msgspec.json.decode(re.sub(rb'\\\\Z"', b'$"', msgspec.json.encode(_components)))
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
    app.state.document = document
