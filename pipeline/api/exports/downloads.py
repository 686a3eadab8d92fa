"""An export as an HTTP answer."""

import logging
import threading
from collections.abc import Generator
from contextlib import closing
from itertools import chain
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Query, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from pipeline.api.exports.files import Format, exported
from pipeline.errors import TidemarkError, Unavailable
from pipeline.store.clickhouse import Store
from pipeline.store.export import Selection

log = logging.getLogger(__name__)

MAX_EXPORTS = 8
"""At once, in one API process. Each holds a query and a batch of rows for as long as its reader takes."""
MAX_ORG_EXPORTS = 4
_exporting_orgs: list[str] = []
_starting = threading.Lock()

MEDIA_TYPES = {
    Format.CSV: "text/csv",
    Format.JSONL: "application/x-ndjson",
    Format.PARQUET: "application/vnd.apache.parquet",
}
FILE_CONTENT: dict[str, dict[str, str]] = {media_type: {} for media_type in MEDIA_TYPES.values()}
"""For the OpenAPI document."""
_ACCEPTED: dict[str, Format | None] = {media_type: kind for kind, media_type in MEDIA_TYPES.items()} | {
    "application/jsonl": Format.JSONL,
    "application/json": None,
}


def _accepted_format(accept: str) -> Format | None:
    """The file format that an Accept header prefers, unless it prefers JSON or names neither."""
    best, best_quality = None, 0.0
    for offer in accept.lower().replace(" ", "").split(","):
        media_type, *options = offer.split(";")
        try:
            quality = float(dict(option.split("=") for option in options).get("q", 1))
        except ValueError:
            continue
        if media_type in _ACCEPTED and quality > best_quality:
            best, best_quality = _ACCEPTED[media_type], quality
    return best


async def _asked_format(
    request: Request,
    kind: Annotated[
        Format | None, Query(alias="format", description="A file's format. Or send Accept.")
    ] = None,
) -> Format | None:
    return kind or _accepted_format(request.headers.get("accept", ""))


AskedFormat = Annotated[Format | None, Depends(_asked_format)]


def _limited(store: Store, selection: Selection, kind: Format) -> Generator[bytes, None, None]:
    with _starting:
        if _exporting_orgs.count(selection.org) >= MAX_ORG_EXPORTS:
            raise Unavailable(
                f"an organisation may run {MAX_ORG_EXPORTS} exports at once: try again when one ends"
            )
        if len(_exporting_orgs) >= MAX_EXPORTS:
            raise Unavailable(f"this server runs {MAX_EXPORTS} exports at once: try again when one ends")
        _exporting_orgs.append(selection.org)
    try:
        yield from exported(store, selection, kind)
    finally:
        _exporting_orgs.remove(selection.org)


class Download(StreamingResponse):
    """Making one blocks until ClickHouse answers, so that an early failure gets a status of its own."""

    def __init__(self, store: Store, selection: Selection, kind: Format) -> None:
        self._chunks = _limited(store, selection, kind)
        name = f"{selection.device or selection.org}-{selection.level}.{kind}"
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
            "Tidemark-Resolution": selection.level,
        }
        super().__init__(chain([next(self._chunks)], self._chunks), 200, headers, MEDIA_TYPES[kind])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self._chunks):  # Ends the query when the client has gone.
            try:
                await super().__call__(scope, receive, send)
            except TidemarkError as error:
                # The server closes the connection without the last chunk, which every client reports.
                log.warning("an export was cut short: %s", error)
