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

from pipeline.clock import epoch_ms
from pipeline.errors import Refused
from pipeline.messages.validate import name_faults

T = TypeVar("T")

MAX_NAMED_KEYS = 200


class _Text(StringConvertor):
    """Routing sees the path as it was sent, so write `{name:text}` for a part that may hold any text."""

    convert: Callable[..., str] = staticmethod(unquote)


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


async def _device(device: Annotated[str, Path(description="The device's id, percent-encoded.")]) -> str:
    return checked_name(device, "the device id")


def time_of(text: str, name: str, zone: tzinfo = UTC) -> int:
    try:
        return epoch_ms(text, zone)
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
