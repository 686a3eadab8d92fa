"""A watcher as a user would write one, and readings to feed it."""

import json
import socket
import threading
import time
import uuid
from contextlib import suppress
from functools import lru_cache
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode, urlsplit

from pipeline.clock import now_ms
from tests.support.deployment import eventually

T0 = now_ms() - 600_000


def new_device():
    return f"d-{uuid.uuid4().hex[:8]}"


@lru_cache(2)
def _producer(deployment, org):
    """A new one spends longer connecting than a worker does committing."""
    return deployment.producer(org)


def send(deployment, device, *readings, org="default", **options):
    """Each reading is milliseconds after `T0`, and values. Returns once they are committed."""
    producer = _producer(deployment, org)
    for after_ms, values in readings:
        producer.send(device, values, T0 + after_ms, **options)
    producer.flush()
    deployment.drain()


class Stream:
    """With `paused`, nothing is read after the headers until `resume`."""

    def __init__(self, url, api_key, *, org="default", paused=False, **query):
        self.events, self.times, self.comments, self.error = [], [], [], None
        address = urlsplit(url)
        connection = HTTPConnection(address.hostname, address.port, timeout=120)
        path = f"/api/v1/orgs/{org}/live?{urlencode(query, doseq=True)}"
        connection.request("GET", path, headers={"Authorization": f"Bearer {api_key}"})
        self._socket, self._connection = connection.sock, connection
        self.response = connection.getresponse()
        assert self.response.status == 200, self.response.read()
        self._reader = threading.Thread(target=self._read, daemon=True)
        if not paused:
            self.resume()
            eventually(lambda: "live" in self.comments, what="the snapshot")

    def resume(self):
        self._reader.start()

    @property
    def ended(self):
        return not self._reader.is_alive()

    def values(self, key):
        return [event["value"] for event in self.events if event["key"] == key]

    def wait_for(self, key, value):
        eventually(lambda: value in self.values(key), what=f"{key} to be {value}")

    def _read(self):
        with suppress(OSError, HTTPException):
            for line in self.response:
                if line.startswith(b":"):
                    self.comments.append(line[1:].strip().decode())
                elif line.startswith(b"data: "):
                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        self.error = event["error"]
                    else:
                        self.times.append(time.monotonic())
                        self.events.append(event)

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._reader.is_alive():
            self._reader.join()
        self._connection.close()
