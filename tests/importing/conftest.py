import pytest

from tests.importing.reading import read


@pytest.fixture
def read_text(tmp_path):
    """Read text or bytes as a file. The device is `d` unless the call says otherwise."""

    def read_text(content, **options):
        path = tmp_path / "readings [1].dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **{"device": "d"} | options)

    return read_text


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a file of a few thousand rows span several chunks."""
    for module in ("delimited", "json_files", "parquet", "avro"):
        monkeypatch.setattr(f"pipeline.importer.{module}.CHUNK_BYTES", 4096)
