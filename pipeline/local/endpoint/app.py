"""The routes, and who may use them."""

import errno
import hmac
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from aiohttp import BasicAuth, web

from pipeline.local.endpoint.engine import Engine
from pipeline.local.endpoint.errors import Code, QueryError
from pipeline.local.endpoint.requests import MAX_STATEMENT_BYTES, read_query
from pipeline.local.endpoint.responses import answer, error_response

MAX_CONCURRENT_QUERIES = 100


class Endpoint:
    def __init__(self, engine: Engine, user: str, password: str) -> None:
        self._engine = engine
        self._user = user
        self._password = password
        self._threads = ThreadPoolExecutor(MAX_CONCURRENT_QUERIES)
        self._running_ids: set[str] = set()

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_STATEMENT_BYTES)
        application.add_routes(
            [web.get("/ping", _ping), web.get("/", self._serve), web.post("/", self._serve)]
        )
        application.on_shutdown.append(self._cancel_queries)
        return application

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        if request.method != "POST" and not request.query_string:
            return await _ping(request)
        try:
            self._authenticate(request)
            with ExitStack() as files:
                query = await read_query(request, self._engine.formats, files)
                if query.id in self._running_ids:
                    cause = f"Query with id = {query.id} is already running"
                    raise QueryError.of(Code.QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING, cause)
                self._running_ids.add(query.id)
                files.callback(self._running_ids.remove, query.id)
                return await answer(request, query, self._engine, self._threads)
        except QueryError as error:
            return error_response(error)
        except OSError as error:  # The upload was cut off, or there is no room for it.
            code = Code.NOT_ENOUGH_SPACE if error.errno == errno.ENOSPC else Code.STD_EXCEPTION
            return error_response(QueryError.of(code, str(error)))

    def _authenticate(self, request: web.Request) -> None:
        user = request.headers.get("X-ClickHouse-User") or request.query.get("user", "default")
        password = request.headers.get("X-ClickHouse-Key") or request.query.get("password", "")
        with suppress(KeyError, ValueError):
            user, password, _ = BasicAuth.decode(request.headers["Authorization"], "utf-8")
        matches = hmac.compare_digest(password.encode(errors="replace"), self._password.encode())
        if user != self._user or not matches:
            cause = "Authentication failed: password is incorrect, or there is no user with such name"
            raise QueryError.of(Code.AUTHENTICATION_FAILED, cause)

    async def _cancel_queries(self, _: web.Application) -> None:
        self._engine.cancel()


async def _ping(_: web.Request) -> web.Response:
    return web.Response(text="Ok.\n")
