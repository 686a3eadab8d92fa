"""A loopback proxy in front of ClickHouse that can mistreat one request."""

import socket
import struct
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_plus

from pipeline.local.ports import HOST, free_port

_LONGEST_HOLD_SECONDS = 240


@dataclass
class Trap:
    """Takes the next request that holds `text`. Its sender never gets an answer."""

    text: str
    late: bool
    """Whether ClickHouse gets the request only on release. Otherwise only the hanging up waits."""
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    answer: bytes | None = None
    status: int | None = None


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream_port):
        super().__init__((HOST, free_port()), _Relay)
        self.upstream_port, self._trap, self._lock = upstream_port, None, threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def set_trap(self, text, *, late=False):
        self._trap = trap = Trap(text, late)
        return trap

    def trap_for(self, request):
        with self._lock:
            if (trap := self._trap) and trap.text in request:
                self._trap = None
                return trap
        return None

    def handle_error(self, request, client_address):
        """Clients are killed all the time."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(body) < size:
            return self._hang_up()
        if trap := self.server.trap_for(unquote_plus(self.path) + body[:200].decode(errors="replace")):
            return self._mistreat(trap, body)
        try:
            response, answer = self._pass_on(body)
        except (OSError, HTTPException):
            return self._hang_up()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "content-length", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        return self.wfile.write(answer)

    do_GET = do_POST  # noqa: N815

    def _mistreat(self, trap, body):
        trap.sprung.set()
        if trap.late:
            trap.released.wait(_LONGEST_HOLD_SECONDS)
        with suppress(OSError, HTTPException):
            response, trap.answer = self._pass_on(body)
            trap.status = response.status
        trap.released.wait(_LONGEST_HOLD_SECONDS)
        self._hang_up()

    def _pass_on(self, body):
        with closing(HTTPConnection(HOST, self.server.upstream_port, timeout=120)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            return response, response.read()

    def _hang_up(self):
        """With a reset, which is what makes HTTP clients send a request again."""
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
