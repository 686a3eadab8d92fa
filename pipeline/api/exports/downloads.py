"""An export as an HTTP answer."""

import logging
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Query, Request
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from pipeline.api.accept import preferred
from pipeline.api.backend import Backend
from pipeline.api.exports.files import Format, exported
from pipeline.api.levels import cut_off_at
from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import Org
from pipeline.errors import Refused, TidemarkError
from pipeline.store.export import Selection, has_hours_before

log = logging.getLogger(__name__)

MEDIA_TYPES = {
    Format.CSV: "text/csv",
    Format.JSONL: "application/x-ndjson",
    Format.PARQUET: "application/vnd.apache.parquet",
}
FILE_CONTENT: dict[str, dict[str, str]] = {media_type: {} for media_type in MEDIA_TYPES.values()}
"""For the OpenAPI document."""
_ACCEPTED: dict[str, Format | None] = {
    "application/json": None,
    **{media_type: kind for kind, media_type in MEDIA_TYPES.items()},
    "application/jsonl": Format.JSONL,
}


async def _asked_format(
    request: Request,
    kind: Annotated[
        Format | None, Query(alias="format", description="A file's format. Or send Accept.")
    ] = None,
) -> Format | None:
    return kind or _ACCEPTED[preferred(request, list(_ACCEPTED))]


AskedFormat = Annotated[Format | None, Depends(_asked_format)]


class Download(StreamingResponse):
    """It asks ClickHouse before it sends its headers, so that an early failure gets a status of its own.

    With `from_given`, it refuses to leave out a part of the range that a coarser level still has.
    """

    def __init__(
        self, backend: Backend, org: Org, selection: Selection, kind: Format, *, from_given: bool
    ) -> None:
        self._backend, self._org, self._selection, self._from_given = backend, org, selection, from_given
        self._chunks = exported(backend.store, selection, kind)
        self._kept_from_ms = cut_off_at(selection.level, org.retention, selection.from_ms)
        name = f"{selection.device or selection.org}-{selection.level}.{kind}"
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
            "Tidemark-Resolution": selection.level,
        }
        if self._kept_from_ms:
            headers["Tidemark-Kept-From"] = str(self._kept_from_ms)
        super().__init__((), 200, headers, MEDIA_TYPES[kind])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Closing the chunks ends the query when the client has gone.
        with self._backend.resources.exports.hold(self._org.id), closing(self._chunks):
            first = await run_in_threadpool(self._begin)
            self.body_iterator = iterate_in_threadpool(chain([first], self._chunks))
            try:
                await super().__call__(scope, receive, send)
            except TidemarkError as error:
                # The server closes the connection without the last chunk, which every client reports.
                log.warning("an export was cut short: %s", error)

    def _begin(self) -> bytes:
        if self._from_given and (kept_from_ms := self._kept_from_ms):
            hours_from_ms = self._org.retention.kept_from_ms("hour", now_ms()) or 0
            if has_hours_before(self._backend.store, self._selection, kept_from_ms, hours_from_ms):
                since = datetime.fromtimestamp(kept_from_ms // SECOND_MS, UTC)
                raise Refused(
                    f"the {self._selection.level} level is kept only from {since:%Y-%m-%dT%H:%M:%SZ}, and "
                    "the hour level has older data in this range: export with the resolution `hour` or "
                    "`day`, or start later"
                )
        return next(self._chunks)
