"""The paths and parameters that routes share."""

from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import lru_cache
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

import msgspec
import pyarrow as pa
from fastapi import Depends, Path, Query
from starlette.convertors import StringConvertor, register_url_convertor

from pipeline.clock import SECOND_MS, epoch_ms, now_ms
from pipeline.errors import Refused
from pipeline.messages.checks import name_faults
from pipeline.messages.limits import MAX_FUTURE_MS

T = TypeVar("T")

MAX_NAMED_KEYS = 200

_FURTHEST_MS = 2**53


class _Text(StringConvertor):
    """Routing sees the path as it was sent, so write `{name:text}` for a part that may hold any text."""

    def convert(self, value: str) -> str:
        # Browsers drop `.` and `..` from a path, however they are escaped. The id `@.` is written `%40.`.
        return value[1:] if value in ("@.", "@..") else unquote(value)


class _Token(StringConvertor):
    regex = "(?!orgs/)[^/]+"  # An organisation may be called `telemetry`.


register_url_convertor("text", _Text())
register_url_convertor("token", _Token())

V1 = "/api/v1"
ORG = V1 + "/orgs/{org:text}"
DEV = ORG + "/devices/{device:text}"
TOKEN = V1 + "/{token:token}"


@lru_cache(10_000)
def checked_name(name: str, what: str) -> str:
    """By the rules for keys and device ids."""
    for faulty, _, detail in name_faults(pa.array([name])):
        if faulty[0]:
            raise Refused(f"{what} {detail}")
    return name


async def _device(
    device: Annotated[str, Path(description="Percent-encoded. `.` and `..` may be `@.` and `@..`.")],
) -> str:
    return checked_name(device, "the device id")


def time_range(
    start: str | None, to: str | None, default_start: Callable[[int], int], zone: tzinfo = UTC
) -> tuple[int, int]:
    """With no `to`, it reaches past every reading. `default_start` is given the end."""
    open_end_ms = now_ms() + MAX_FUTURE_MS + SECOND_MS
    to_ms = open_end_ms if to is None else time_of(to, "to", zone)
    from_ms = default_start(to_ms) if start is None else time_of(start, "from", zone)
    if to is not None and from_ms > to_ms:
        raise Refused("`from` is after `to`")
    return from_ms, max(from_ms, to_ms)


def time_of(text: str, name: str, zone: tzinfo = UTC) -> int:
    try:
        return min(max(epoch_ms(text, zone), -_FURTHEST_MS), _FURTHEST_MS)
    except ValueError:
        raise Refused(
            f"`{name}` must be epoch milliseconds or an ISO 8601 time (in an address, + is written %2B)"
        ) from None


def cursor_of(position: Any) -> str:
    return msgspec.msgpack.encode(position).hex()


def position_of(cursor: str, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(bytes.fromhex(cursor), type=kind)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise Refused("`cursor` is not the `next` of an earlier answer to this call") from None


_TIME = "Epoch milliseconds or ISO 8601."

Device = Annotated[str, Depends(_device)]
Keys = Annotated[
    list[str],
    Query(alias="key", default_factory=list, max_length=MAX_NAMED_KEYS, description="Repeats. Default: all."),
]
From = Annotated[str | None, Query(alias="from", description=f"Included. {_TIME}")]
To = Annotated[str | None, Query(description=f"Excluded. {_TIME}")]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]
