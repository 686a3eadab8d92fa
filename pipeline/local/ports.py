"""Loopback ports: finding free ones, and refusing taken ones before anything is started."""

import random
import socket

from pipeline.errors import Refused

HOST = "127.0.0.1"
# Below the range that systems lend to outgoing connections, so none takes a port while its server restarts.
_CANDIDATES = range(20_000, 32_000)
_given: set[int] = set()


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given before."""
    for port in random.SystemRandom().sample(_CANDIDATES, 100):
        if port not in _given and _bind_error(port) is None:
            _given.add(port)
            return port
    raise Refused(f"no free port was found between {_CANDIDATES.start} and {_CANDIDATES.stop}")


def require_free(port: int, purpose: str) -> None:
    if error := _bind_error(port):
        raise Refused(f"port {port}, for {purpose}, cannot be used: {error}")


def _bind_error(port: int) -> str | None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            return str(error.strerror).lower()
    return None
