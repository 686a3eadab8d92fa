"""Kafka's jars: fetched once by their Maven coordinates, checked against pinned digests, and cached.

To move to another release, change `ROOTS` and run `python -m pipeline.local.kafka_jars`.
"""

import hashlib
import shutil
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock
from jgo.maven import MavenContext
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from pipeline.errors import Unavailable

VERSION = "4.4.0"
ROOTS = (f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")
PINS = Path(__file__).with_suffix(".lock")


def jar_folder() -> Path:
    """The folder of Kafka's jars. Downloads them if it is missing, and else uses no network."""
    pins = PINS.read_text()
    cache = platformdirs.user_cache_path("tidemark", ensure_exists=True)
    folder = cache / f"kafka-{VERSION}-{_digest(pins.encode())[:8]}"
    if not folder.exists():
        with FileLock(cache / "download.lock"):
            if not folder.exists():
                _download([line.split() for line in pins.splitlines()], folder)
    return folder


def _download(pins: list[list[str]], folder: Path) -> None:
    """The folder appears by one rename, after every jar in it has been checked."""
    scratch = folder.with_name("download")
    shutil.rmtree(scratch, ignore_errors=True)
    jars = scratch / "jars"
    jars.mkdir(parents=True)
    maven = MavenContext(repo_cache=scratch / "maven", local_repos=[], timeout=30)
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), DownloadColumn())
    try:
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task(f"Downloading Kafka {VERSION}", total=sum(int(pin[1]) for pin in pins))
            for coordinates, size, digest in pins:
                jar = _fetch(maven, coordinates, digest)
                jar.rename(jars / jar.name)
                progress.advance(task, int(size))
        jars.rename(folder)
    finally:
        shutil.rmtree(scratch)


def _fetch(maven: MavenContext, coordinates: str, digest: str) -> Path:
    failed = f"Kafka could not be downloaded: {coordinates}"
    try:
        jar: Path = maven.create_dependency(coordinates).artifact.resolve()
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise Unavailable(f"{failed} did not arrive ({cause}): check the network and try again") from error
    except RuntimeError as error:
        raise Unavailable(f"{failed} was not served by the Maven repository") from error
    if _digest(jar.read_bytes()) != digest:
        raise Unavailable(f"{failed} arrived with the wrong checksum")
    return jar


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write_pins() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        maven = MavenContext(repo_cache=Path(scratch), local_repos=[])
        roots, others = maven.resolver.resolve([maven.create_dependency(root) for root in ROOTS])
        lines = []
        for dependency in roots + others:
            content = dependency.artifact.resolve().read_bytes()
            coordinates = f"{dependency.groupId}:{dependency.artifactId}:{dependency.version}"
            lines.append(f"{coordinates} {len(content)} {_digest(content)}\n")
    PINS.write_text("".join(sorted(lines)))


if __name__ == "__main__":
    _write_pins()
