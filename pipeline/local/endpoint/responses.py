"""Runs a query and sends its result, which comes through a pipe so that memory stays flat."""

import asyncio
import json
import os
import secrets
import tempfile
from concurrent.futures import Executor
from contextlib import suppress
from typing import IO

from aiohttp import web

from pipeline.local.endpoint.engine import Engine, Query
from pipeline.local.endpoint.errors import QueryError
from pipeline.local.endpoint.requests import CHUNK_BYTES

# As on a server, this much is held back, so that most failures can still get a status of their own.
_HELD_BYTES = 2**20


async def answer(request: web.Request, query: Query, engine: Engine, threads: Executor) -> web.StreamResponse:
    """Returns only once the query has ended, even if the client has gone."""
    loop = asyncio.get_running_loop()
    readable, writable = os.pipe()
    result = asyncio.StreamReader(limit=CHUNK_BYTES)
    pipe, _ = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(result), os.fdopen(readable, "rb", buffering=0)
    )

    def run() -> dict[str, str]:
        with os.fdopen(writable, "wb") as output:
            return engine.run(query, output)

    running = loop.run_in_executor(threads, run)
    try:
        with tempfile.SpooledTemporaryFile(2 * _HELD_BYTES, dir=".") as held:
            return await _send(request, query, result, held, running)
    finally:
        pipe.close()
        if not running.done():  # Its result has lost its reader, which chDB would not notice.
            engine.cancel(query.marker)
        await asyncio.gather(running, return_exceptions=True)


def error_response(error: QueryError) -> web.Response:
    headers = {"X-ClickHouse-Exception-Code": str(error.code)}
    return web.Response(status=error.http_status, text=f"{error}\n", headers=headers)


async def _send(
    request: web.Request,
    query: Query,
    result: asyncio.StreamReader,
    held: IO[bytes],
    running: "asyncio.Future[dict[str, str]]",
) -> web.StreamResponse:
    tag = secrets.token_hex(8)
    headers = {
        "X-ClickHouse-Query-Id": query.id,
        "X-ClickHouse-Timezone": "UTC",
        "X-ClickHouse-Exception-Tag": tag,
    }
    hold_all = request.query.get("wait_end_of_query") == "1"
    while (hold_all or held.tell() < _HELD_BYTES) and not result.at_eof():
        held.write(await result.read(CHUNK_BYTES))
    if result.at_eof():
        headers["X-ClickHouse-Summary"] = json.dumps(await running)
    size = held.tell()
    held.seek(0)
    if result.at_eof() and size <= _HELD_BYTES:
        return web.Response(body=held.read(), headers=headers)

    response = web.StreamResponse(headers=headers)
    with suppress(ConnectionError):
        await response.prepare(request)
        while chunk := held.read(CHUNK_BYTES) or await result.read(CHUNK_BYTES):
            await response.write(chunk)
        try:
            await running
        except QueryError as error:
            # The status has gone out. A server appends the error and leaves the body unfinished.
            await response.write(_trailer(error, tag))
            if request.transport:
                request.transport.close()
    return response


def _trailer(error: QueryError, tag: str) -> bytes:
    message = f"{error}\n"
    return (
        f"\r\n__exception__\r\n{tag}\r\n{message}{len(message.encode())} {tag}\r\n__exception__\r\n".encode()
    )
