"""What a user may say about a file. Whatever is left out is read from the file itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from pipeline.errors import Refused
from pipeline.messages.checks import name_faults


@dataclass(frozen=True)
class Options:
    device: str | None = None
    device_column: str | None = None
    time_columns: Sequence[str] = ()
    time_format: str | None = None
    timezone: str | None = None
    key_column: str | None = None
    value_column: str | None = None
    missing: Sequence[str] = ()
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    number: Sequence[str] = ()
    decimal: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    encoding: str = "utf-8-sig"

    def check(self) -> None:
        if self.device is not None and self.device_column is not None:
            raise Refused("give --device or --device-column, not both")
        if (self.key_column is None) != (self.value_column is None):
            raise Refused("--key-column and --value-column go together")
        if self.decimal not in (None, ".", ","):
            raise Refused("--decimal is . or ,")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise Refused("--delimiter is one character, or `tab`")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise Refused(f"--encoding: there is no text encoding called {self.encoding!r}") from None
        if self.device is not None:
            for faulty, _, detail in name_faults(pa.array([self.device])):
                if faulty[0]:
                    raise Refused(f"--device {detail}")
