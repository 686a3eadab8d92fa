"""Serve the application until a signal comes."""

import asyncio
import gc
import logging
import resource
import socket
from contextlib import suppress

import uvicorn

from pipeline.api.app import create_app
from pipeline.api.backend import Backend
from pipeline.api.middleware import RequestMiddleware
from pipeline.errors import Refused, Unavailable
from pipeline.settings import Settings
from pipeline.store.migrations import require_current

log = logging.getLogger(__name__)

_OPEN_FILES = 10_000
_GRACE_SECONDS = 15
_LAST_EVENT_SECONDS = 1
# Longer than a load balancer's usual 60, so that it is never the server that closes a connection in use.
_KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    def __init__(self, backend: Backend) -> None:
        config = uvicorn.Config(
            RequestMiddleware(create_app(backend), backend.resources.body_bytes),
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,  # A path may hold a token.
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self._backend = backend

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._backend.stopping.set()
        asyncio.get_running_loop().call_later(_LAST_EVENT_SECONDS, self._disconnect_watchers)
        await super().shutdown(sockets)

    def _disconnect_watchers(self) -> None:
        """One that has stopped reading would never take the end of its stream."""
        for connection in list(self.server_state.connections):
            if (getattr(connection, "scope", None) or {}).get("path", "").endswith("/live"):
                connection.transport.abort()


def run_server(settings: Settings, host: str, port: int) -> None:
    backend = Backend(settings)
    with suppress(Unavailable):  # Then it is not ready until it has seen the schema.
        require_current(backend.store)
    # Each watcher holds a socket, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    server = _Server(backend)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise Refused(f"cannot listen on {host}:{port}: {error.strerror}") from None
    log.info("serving on %s:%d", *listener.getsockname()[:2])
    # The libraries' objects last for ever, and a large request makes many that never form a cycle.
    gc.freeze()
    gc.set_threshold(50_000)
    server.run([listener])
