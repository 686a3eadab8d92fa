import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from jgo.maven import _core

from pipeline.errors import Unavailable
from pipeline.local import kafka_jars

JAR = b"a jar" * 10_000


class Repository(BaseHTTPRequestHandler):
    """Serves the first jar whole, and the second as `server.second` says: status, then bytes."""

    def do_GET(self):
        self.server.requests += 1
        status, body = self.server.second if "second" in self.path else (200, JAR)
        self.send_response(status if self.path.endswith(".jar") else 404)
        self.send_header("Content-Length", str(len(JAR)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    pins = tmp_path / "pins"
    digest = hashlib.sha256(JAR).hexdigest()
    pins.write_text("".join(f"test:{name}:1 {len(JAR)} {digest}\n" for name in ("first", "second")))
    monkeypatch.setattr(kafka_jars, "PINS", pins)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    with HTTPServer(("127.0.0.1", 0), Repository) as server:
        server.requests = 0
        monkeypatch.setattr(_core, "DEFAULT_REMOTE_REPOS", {"test": f"http://127.0.0.1:{server.server_port}"})
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((503, JAR), "not served"),
        ((200, JAR[:100]), "did not arrive"),
        ((200, JAR.upper()), "wrong checksum"),
    ],
    ids=["refused", "cut off", "altered"],
)
def test_failed_download_is_not_cached_and_a_whole_one_is(repository, tmp_path, answer, cause):
    repository.second = answer
    with pytest.raises(Unavailable, match=f"test:second:1.*{cause}"):
        kafka_jars.jar_folder()
    assert not list(tmp_path.rglob("*.jar"))

    repository.second = (200, JAR)
    folder = kafka_jars.jar_folder()
    assert [jar.read_bytes() for jar in folder.iterdir()] == [JAR, JAR]
    repository.requests = 0
    assert kafka_jars.jar_folder() == folder
    assert repository.requests == 0
