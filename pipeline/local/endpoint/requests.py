"""Turns an HTTP request into a query. The whole body has arrived before the query is handed on."""

import asyncio
import tempfile
import uuid
from collections.abc import AsyncIterator, Container
from contextlib import ExitStack
from typing import IO

import pyarrow as pa
from aiohttp import BodyPartReader, web

from pipeline.local.endpoint.engine import ExternalTable, Query, path_of
from pipeline.local.endpoint.errors import Code, QueryError
from pipeline.local.endpoint.statements import find_insert

CHUNK_BYTES = 2**20
MAX_STATEMENT_BYTES = 256 * 2**20
# An INSERT's data must begin within this much text: a server's default `max_query_size`.
_HEAD_BYTES = 256 * 2**10
_CODECS = {"gzip": "gzip", "deflate": "gzip", "lz4": "lz4", "zstd": "zstd", "br": "brotli"}
_NOT_SETTINGS = {
    *("query", "query_id", "database", "default_format", "user", "password", "quota_key", "stacktrace"),
    *("session_id", "session_timeout", "session_check", "close_session"),
    *("wait_end_of_query", "buffer_size", "client_protocol_version"),
}


async def read_query(request: web.Request, formats: Container[bytes], files: ExitStack) -> Query:
    """Raises `QueryError` for a request that makes no sense. Data waits in files that `files` will close."""
    fields = dict(request.query)
    tables, carries_data = [], False
    if request.content_type == "multipart/form-data":
        tables = await _read_form(request, fields, files)
        sql = fields.get("query", "").encode()
    else:
        prefix = fields["query"].encode() + b"\n" if "query" in fields else b""
        sql, carries_data = await _read_statement(prefix, _body(request, files), formats, files)

    headers = request.headers
    parameters = {name[6:]: fields.pop(name) for name in list(fields) if name.startswith("param_")}
    settings = {name: value for name, value in fields.items() if name not in _NOT_SETTINGS}
    if request.method != "POST" and settings.get("readonly") != "1":
        settings["readonly"] = "2"
    return Query(
        id=fields.get("query_id") or headers.get("X-ClickHouse-Query-Id") or str(uuid.uuid4()),
        sql=sql,
        database=fields.get("database") or headers.get("X-ClickHouse-Database") or "default",
        default_format=fields.get("default_format") or headers.get("X-ClickHouse-Format") or "TabSeparated",
        settings=settings,
        parameters=parameters,
        external_tables=tables,
        carries_data=carries_data,
    )


async def _read_statement(
    prefix: bytes, body: AsyncIterator[bytes], formats: Container[bytes], files: ExitStack
) -> tuple[bytes, bool]:
    """The statement, and whether it is an INSERT whose data has been put in a file."""
    text = bytearray(prefix)
    while len(text) < _HEAD_BYTES and (chunk := await anext(body, b"")):
        text += chunk
    if insert := find_insert(bytes(text), formats):
        return insert.reading(path_of(await _spool(body, files, text[insert.data_start :]))), True
    async for chunk in body:
        text += chunk
        if len(text) > MAX_STATEMENT_BYTES:
            raise QueryError.of(
                Code.SYNTAX_ERROR, f"The statement is longer than {MAX_STATEMENT_BYTES} bytes"
            )
    return bytes(text), False


async def _body(request: web.Request, files: ExitStack) -> AsyncIterator[bytes]:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity":
        async for chunk in request.content.iter_any():
            yield chunk
        return
    if encoding not in _CODECS:
        raise QueryError.of(Code.NOT_IMPLEMENTED, f"Unknown Content-Encoding {encoding}")
    packed = await _spool(request.content.iter_any(), files)
    try:
        with pa.CompressedInputStream(pa.OSFile(path_of(packed)), _CODECS[encoding]) as unpacked:
            while chunk := await asyncio.to_thread(unpacked.read, CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise QueryError.of(Code.CANNOT_DECOMPRESS, str(error)) from None


async def _read_form(request: web.Request, fields: dict[str, str], files: ExitStack) -> list[ExternalTable]:
    """Add the form's plain fields to `fields`, and return its files as tables."""
    contents = {}
    async for part in await request.multipart():
        if not isinstance(part, BodyPartReader) or not part.name:
            raise QueryError.of(Code.BAD_ARGUMENTS, "Each part of a form needs a name")
        if part.filename is None:
            fields[part.name] = await part.text()
        else:
            contents[part.name] = await _spool(_chunks_of(part), files)
    return [_external_table(name, content, fields) for name, content in contents.items()]


def _external_table(name: str, content: IO[bytes], fields: dict[str, str]) -> ExternalTable:
    structure = fields.pop(f"{name}_structure", None)
    if not structure:
        raise QueryError.of(Code.BAD_ARGUMENTS, f"The external table {name} needs {name}_structure")
    return ExternalTable(name, structure, fields.pop(f"{name}_format", "TabSeparated"), content)


async def _chunks_of(part: BodyPartReader) -> AsyncIterator[bytes]:
    while not part.at_eof():
        yield await part.read_chunk(CHUNK_BYTES)


async def _spool(chunks: AsyncIterator[bytes], files: ExitStack, start: bytes | bytearray = b"") -> IO[bytes]:
    """A nameless file: it lives in the page cache, and a crash leaves nothing to clear up."""
    file = files.enter_context(tempfile.TemporaryFile(dir="."))  # noqa: SIM115
    file.write(start)
    async for chunk in chunks:
        file.write(chunk)
    file.seek(0)
    return file
