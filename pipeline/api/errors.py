"""The one shape of an error, and the status of each kind of failure."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pipeline.control.plans import Unconfirmed
from pipeline.errors import Conflict, Denied, NotFound, Refused, TidemarkError, Unavailable
from pipeline.gateway.commits import NotCommitted
from pipeline.gateway.payloads import BadPayload
from pipeline.gateway.quotas import QuotaExceeded
from pipeline.messages.limits import Reason

_RETRY_SECONDS = 2
_NO_ROUTE = "there is no such route; a slash in a device id is written %2F"


class Problem(msgspec.Struct, omit_defaults=True):
    code: str
    message: str
    would_erase: dict[str, int] | None = None


class Error(msgspec.Struct):
    error: Problem


class ApiError(HTTPException):
    """For a status or a code that no `TidemarkError` stands for."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code


def explained(error: Exception) -> tuple[int, Problem]:
    match error:
        case ApiError():
            return error.status_code, Problem(error.code, error.detail)
        case HTTPException(status_code=status):
            return status, Problem(
                HTTPStatus(status).name.lower(), _NO_ROUTE if status == 404 else error.detail
            )
        case RequestValidationError():
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"][1:] or first["loc"]))
            return 400, Problem("invalid", f"`{place}`: {first['msg']}")
        case ClientDisconnect():
            return 400, Problem("invalid", "the request was cut short")
        case BadPayload(reason=reason):
            return 413 if reason is Reason.TOO_LARGE else 400, Problem(reason, str(error))
        case QuotaExceeded():
            return 429, Problem("quota_exceeded", str(error))
        case NotCommitted():
            return 504, Problem("not_committed", str(error))
        case Unconfirmed():
            return 409, Problem("unconfirmed", str(error), error.would_erase)
        case Conflict():
            return 409, Problem("conflict", str(error))
        case NotFound():
            return 404, Problem("not_found", str(error))
        case Unavailable() | Denied():  # No fault of the caller's, who should keep its data and retry.
            return 503, Problem("unavailable", str(error))
        case Refused():
            return 400, Problem("invalid", str(error))
    return 500, Problem("internal", "this is a bug in Tidemark: the server's log has the cause")


def error_response(error: Exception) -> Response:
    status, problem = explained(error)
    headers = getattr(error, "headers", None)
    if status in (429, 503):
        headers = {"Retry-After": str(getattr(error, "retry_seconds", _RETRY_SECONDS))}
    return Response(msgspec.json.encode(Error(problem)), status, headers, "application/json")


def explain_errors(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return error_response(error)

    for kind in (TidemarkError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)
