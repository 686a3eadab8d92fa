"""Open a file by what it holds, whatever it is called."""

import gzip
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

from pipeline.errors import Refused
from pipeline.importer.avro import read_avro
from pipeline.importer.chunks import Source
from pipeline.importer.delimited import read_delimited
from pipeline.importer.json_files import is_json, read_json
from pipeline.importer.options import Options
from pipeline.importer.parquet import read_parquet

STANDARD_INPUT = Path("-")
_HEAD_CHARACTERS = 1 << 20
_UNREAD = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook: save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it",
    b"\xfd7zXZ": "compressed with xz: unpack it",
    b"BZh91AY": "compressed with bzip2: unpack it",
}


def open_source(path: Path, options: Options, scratch: Path) -> Source:
    if not path.is_file() or path == STANDARD_INPUT:
        with (
            nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe,
            (path := scratch / "piped").open("wb") as copy,
        ):
            shutil.copyfileobj(pipe, copy)
    if _magic(path).startswith(b"\x1f\x8b"):
        with gzip.open(path) as packed, (path := scratch / "unpacked").open("wb") as copy:
            shutil.copyfileobj(packed, copy)

    magic = _magic(path)
    if magic.startswith(b"PAR1"):
        return read_parquet(path)
    if magic.startswith(b"Obj\x01"):
        return read_avro(path)
    for start, what in _UNREAD.items():
        if magic.startswith(start):
            raise Refused(f"the file is {what}")

    with path.open(encoding=options.encoding) as file:
        head = file.read(_HEAD_CHARACTERS)
    if not head.strip():
        raise Refused("the file is empty")
    if is_json(head):
        return read_json(path, head, options, scratch)
    return read_delimited(path, head, options, scratch)


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)
