"""Runs queries on chDB, each on a connection of its own, so that nothing carries over to the next."""

import secrets
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from chdb import _chdb as untyped_binding

from pipeline.local.endpoint.errors import Code, QueryError
from pipeline.local.endpoint.statements import first_word, names_output_file, quote, writing_to

# The binding itself: the package's wrapper hides `classify_query`.
_chdb: Any = untyped_binding
# Relative to the working folder, since a connection string cannot hold every path.
_CONNECTION = "data?config-file=config.xml"
_CONFIG = Path(__file__).with_name("config.xml")
# chDB's defaults are those of a command-line tool. These are a server's.
_SERVER_DEFAULTS = {"implicit_select": "0", "allow_introspection_functions": "0"}
# A request's file is read as one ordered stream, and nothing of it is cached: its path will be used again.
_FILE_SETTINGS = {
    "parallelize_output_from_storages": "0",
    "use_cache_for_count_from_files": "0",
    "schema_inference_use_cache_for_file": "0",
}


class ExternalTable(NamedTuple):
    name: str
    structure: str
    format: str
    content: IO[bytes]


@dataclass
class Query:
    id: str
    sql: bytes
    database: str
    default_format: str
    settings: dict[str, str]
    parameters: dict[str, str]
    external_tables: list[ExternalTable] = field(default_factory=list)
    carries_data: bool = False
    marker: str = field(default_factory=lambda: secrets.token_hex(8))
    """Written into a reading query's text, by which `Engine.cancel` finds it."""


def path_of(file: IO[bytes]) -> str:
    """The path by which the engine reaches a file or a pipe that this process has open."""
    return f"/dev/fd/{file.fileno()}"


class Engine:
    """The database in the working folder. Background work goes on for as long as this is open."""

    def __init__(self) -> None:
        Path(_CONFIG.name).write_bytes(_CONFIG.read_bytes())
        _chdb.set_signal_handlers_enabled(False)
        self._connection = _chdb.connect(_CONNECTION)
        listed = self._connection.query("SELECT upper(name) FROM system.formats", "TSV").bytes()
        self.formats = frozenset[bytes](listed.split())
        """The name of every format, in capitals."""

    def run(self, query: Query, output: IO[bytes]) -> dict[str, str]:
        """Block until the query has ended, its result written to `output`. Returns its statistics."""
        try:
            with closing(_chdb.connect(_CONNECTION)) as connection:
                sql = self._route_output(connection, query, output)
                _prepare(connection, query)
                result = connection.query(sql, query.default_format, params=query.parameters)
                output.write(result.bytes())
                return {
                    "read_rows": str(result.storage_rows_read()),
                    "read_bytes": str(result.storage_bytes_read()),
                    "written_rows": str(result.rows_written()),
                    "written_bytes": str(result.bytes_written()),
                    "elapsed_ns": str(int(result.elapsed() * 1e9)),
                }
        except RuntimeError as error:
            raise QueryError(str(error)) from None
        except UnicodeDecodeError as error:  # The engine's message quotes binary data.
            raise QueryError(error.object.decode(errors="replace")) from None

    def cancel(self, marker: str = "") -> None:
        """Cancel the query that has this marker, or else every query."""
        others = f"query_id != queryID() AND position(query, {quote(marker)}) > 0"
        self._connection.query(f"KILL QUERY WHERE {others} ASYNC SETTINGS kill_throw_if_noop = 0")

    def close(self) -> None:
        self._connection.close()

    def _route_output(self, connection: Any, query: Query, output: IO[bytes]) -> bytes:
        word = first_word(query.sql)
        if not word:
            raise QueryError.of(Code.SYNTAX_ERROR, "Empty query")
        if word in (b"SET", b"USE"):
            raise QueryError.of(
                Code.NOT_IMPLEMENTED, "There are no sessions: send settings with each request"
            )
        if query.carries_data:
            return query.sql
        kind = connection.classify_query(query.sql)
        if kind["statement_count"] > 1:
            raise QueryError.of(Code.SYNTAX_ERROR, "Multi-statements are not allowed")
        # chDB would write the file even for a read-only request.
        if kind["query_class"] == _chdb.query_class.CONTROL and names_output_file(query.sql):
            raise QueryError.of(Code.INTO_OUTFILE_NOT_ALLOWED, "INTO OUTFILE is not allowed")
        if kind["query_class"] != _chdb.query_class.READ_ONLY:
            return query.sql
        return writing_to(query.sql, path_of(output), query.marker, self.formats)


def _prepare(connection: Any, query: Query) -> None:
    if query.database != "default":
        connection.query(f"USE {quote(query.database, '`')}")
    if query.carries_data or query.external_tables:
        _set(connection, _FILE_SETTINGS)
    for table in query.external_tables:
        name = quote(table.name, "`")
        source = ", ".join(map(quote, (path_of(table.content), table.format, table.structure)))
        connection.query(f"CREATE TEMPORARY TABLE {name} ENGINE = Memory AS SELECT * FROM file({source})")
    # chDB makes up its own query ids, so the caller's is shown as the log comment.
    _set(connection, {**_SERVER_DEFAULTS, "log_comment": query.id, **query.settings})


def _set(connection: Any, settings: dict[str, str]) -> None:
    assignments = (f"{quote(name, '`')} = {quote(value)}" for name, value in settings.items())
    connection.query("SET " + ", ".join(assignments))
