"""The connection to ClickHouse, and what its errors mean."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any, cast
from urllib.parse import unquote, urlsplit

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client, httputil
from clickhouse_connect.driver.exceptions import DatabaseError, OperationalError
from clickhouse_connect.driver.external import ExternalData
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from pipeline.errors import Denied, Refused, Unavailable
from pipeline.settings import Settings, required

Parameters = Mapping[str, Any]

# Names from ClickHouse's ErrorCodes.cpp. Any other error is a bug in the SQL.
_OUTAGES = frozenset(
    """
    ABORTED ALL_CONNECTION_TRIES_FAILED ATTEMPT_TO_READ_AFTER_EOF CANNOT_ALLOCATE_MEMORY CANNOT_ASSIGN_ALTER
    CANNOT_CLOSE_FILE CANNOT_FSYNC CANNOT_OPEN_FILE CANNOT_READ_ALL_DATA CANNOT_READ_FROM_FILE_DESCRIPTOR
    CANNOT_SCHEDULE_TASK CANNOT_WRITE_TO_FILE_DESCRIPTOR DEADLOCK_AVOIDED KEEPER_EXCEPTION
    MEMORY_LIMIT_EXCEEDED NETWORK_ERROR NO_FREE_CONNECTION NO_ZOOKEEPER NOT_ENOUGH_SPACE QUERY_WAS_CANCELLED
    REPLICA_IS_NOT_IN_QUORUM S3_ERROR SERVER_OVERLOADED SOCKET_TIMEOUT STD_EXCEPTION SYSTEM_ERROR
    TABLE_IS_READ_ONLY TIMEOUT_EXCEEDED TOO_FEW_LIVE_REPLICAS TOO_MANY_MUTATIONS TOO_MANY_PARTS
    TOO_MANY_SIMULTANEOUS_QUERIES UNEXPECTED_END_OF_FILE UNKNOWN_STATUS_OF_INSERT
    UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE
    """.split()  # noqa: SIM905
)
_DENIALS = frozenset({"ACCESS_DENIED", "AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "WRONG_PASSWORD"})
NO_SCHEMA = frozenset({"UNKNOWN_DATABASE", "UNKNOWN_TABLE"})
_NOISE = re.compile(r"^.*?DB::Exception: | Expected one of: .*| \(for url .*", re.DOTALL)
_MAX_CONNECTIONS = 64


class QueryFailed(Exception):
    """ClickHouse refused a statement for a reason that is no outage."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class Store:
    """Safe to share between threads. Calls block, and raise `Unavailable` in an outage.

    No write is ever sent twice: one that fails may or may not have happened.
    """

    def __init__(self, settings: Settings, *, in_database: bool = True) -> None:
        self._settings = settings
        self._url = urlsplit(required(settings.clickhouse, "clickhouse").get_secret_value())
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise Refused("TIDEMARK_CLICKHOUSE must look like http://user:password@host:port/database")
        self.database = unquote(self._url.path.strip("/")) or "tidemark"
        self.replica = settings.clickhouse_replica
        self._in_database = in_database

    def execute(self, sql: str, parameters: Parameters | None = None, **settings: Any) -> None:
        with self.explained():
            self.client.command(sql, dict(parameters or {}), settings=settings)

    def insert(self, sql: str, rows: pa.Table, **settings: Any) -> None:
        """Run an INSERT statement that takes `rows` as its input."""
        pieces = [f"{sql} FORMAT ArrowStream\n".encode(), *_serialized(rows)]
        with self.explained():
            self.client.raw_insert(
                table="",  # The statement leads the body.
                # After a dropped connection the client would resend bytes, but never a generator.
                insert_block=(piece for piece in pieces),
                settings={"async_insert": 0} | settings,
                transport_settings={"Content-Length": str(sum(map(len, pieces)))},
            )

    def table(
        self, sql: str, parameters: Parameters | None = None, given: pa.Table | None = None, **settings: Any
    ) -> pa.Table:
        """The answer as columns. The query can read `given` as a table of that name."""
        external = None
        if given is not None:
            structure = ", ".join(f"{field.name} {_TYPES[field.type]}" for field in given.schema)
            external = ExternalData(
                file_name="given", data=b"".join(_serialized(given)), fmt="ArrowStream", structure=structure
            )
        settings = {"output_format_arrow_string_as_string": 1, "wait_end_of_query": 1} | settings
        with self.explained():
            answer = self.client.raw_query(
                sql, dict(parameters or {}), settings, "Arrow", external_data=external
            )
        return pa.ipc.open_file(answer).read_all()

    def rows(self, sql: str, parameters: Parameters | None = None, **settings: Any) -> list[dict[str, Any]]:
        with self.explained():
            return list(self.client.query(sql, dict(parameters or {}), settings=settings).named_results())

    @contextmanager
    def stream(self, sql: str, parameters: Parameters | None = None, **settings: Any) -> Iterator[IO[bytes]]:
        """The answer's bytes as they come, in the query's own format."""
        with self.explained(), self.client.raw_stream(sql, dict(parameters or {}), settings) as answer:
            yield cast(IO[bytes], answer)

    @cached_property
    def client(self) -> Client:
        """Use it within `explained`."""
        url, ca_file = self._url, self._settings.clickhouse_ca_file
        client = clickhouse_connect.get_client(
            interface=url.scheme,
            host=url.hostname,
            port=url.port or 0,
            username=unquote(url.username or "default"),
            password=unquote(url.password or ""),
            database=self.database if self._in_database else None,
            pool_mgr=httputil.get_pool_manager(
                ca_cert=str(ca_file) if ca_file else None, maxsize=_MAX_CONNECTIONS
            ),
            send_receive_timeout=self._settings.clickhouse_timeout,
            autogenerate_session_id=False,
            compress=False,
            # A write counts once most replicas have it, so that another can take over.
            settings={"insert_quorum": "auto", "insert_quorum_parallel": 1} if self.replica else {},
        )
        # By default urllib3 sends any request again after a TLS error, even a write that has happened.
        cast(Any, client).http_retries = Retry(1, other=0, redirect=False)
        return client

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (DatabaseError, HTTPError) as error:
            place = f"ClickHouse at {self._url.hostname}:{self._url.port}"
            name = getattr(error, "name", None)
            message = " ".join(_NOISE.sub("", str(error)).split())
            if name in _DENIALS:
                raise Denied(f"{place} denies access: {message}") from None
            if name in _OUTAGES:
                raise Unavailable(f"{place} is unavailable: {message}") from None
            if name is None and isinstance(error, OperationalError | HTTPError):
                raise Unavailable(f"{place} is unavailable: {error.__cause__ or error}") from None
            if name is None:
                raise Unavailable(f"{place} gave no proper answer: {message}") from None
            if name in NO_SCHEMA:
                message += " If the store is new, run `tidemark migrate`."
            raise QueryFailed(name, message) from None


_TYPES = {
    pa.string(): "String",
    pa.int64(): "Int64",
    pa.uint32(): "UInt32",
    pa.uint64(): "UInt64",
    pa.timestamp("ms", "UTC"): "DateTime64(3, 'UTC')",
}


class _Pieces:
    """A file that keeps Arrow's buffers, where another would copy them."""

    closed = False

    def __init__(self) -> None:
        self.written: list[bytes | pa.Buffer] = []

    def write(self, piece: bytes | pa.Buffer) -> int:
        self.written.append(piece)
        return len(piece)


def _serialized(rows: pa.Table) -> list[bytes | pa.Buffer]:
    """As one block, which ClickHouse writes whole or not at all."""
    with pa.ipc.new_stream(sink := _Pieces(), rows.schema) as writer:
        writer.write_table(rows.combine_chunks())
    return sink.written
