"""`python -m pipeline.local.endpoint FOLDER PORT`, with the password in the environment."""

import logging
import os
import resource
import sys
import threading
from contextlib import closing

from aiohttp import web
from aiohttp.http import HttpProcessingError

from pipeline.local.clickhouse import PASSWORD_VARIABLE, USER, ClickHouseServer
from pipeline.local.endpoint.app import Endpoint
from pipeline.local.endpoint.engine import Engine
from pipeline.local.endpoint.priority import let_merges_yield
from pipeline.local.endpoint.requests import CHUNK_BYTES
from pipeline.local.ports import HOST

_MAX_URL_BYTES = 2**20
_OPEN_FILES = 10_240


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp quotes a malformed request in its log, and a request may hold the password."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _allow_open_files() -> None:
    """A merge opens every column of every part, which is more than a login shell's limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def main(folder: str, port: str) -> None:
    password = os.environ.pop(PASSWORD_VARIABLE)
    os.chdir(folder)
    _allow_open_files()
    logging.getLogger("aiohttp.server").addFilter(_without_request_text)
    threading.Thread(target=let_merges_yield, daemon=True).start()
    with closing(Engine()) as engine:
        # Not on uvloop, which closes a pipe twice: the second time, it may be one of the engine's files.
        web.run_app(
            Endpoint(engine, USER, password).application(),
            host=HOST,
            port=int(port),
            print=lambda _: print(ClickHouseServer.ready_text, flush=True),
            access_log=None,
            shutdown_timeout=5,
            auto_decompress=False,
            max_line_size=_MAX_URL_BYTES,
            read_bufsize=CHUNK_BYTES,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
