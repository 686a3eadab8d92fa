"""Tables for people and JSON for programs. No text from a device can steer the terminal."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.cells import cell_len

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}
_MOST_PADDING = 60


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Nothing is cut to fit, so that a line can be searched. Columns of numbers align to the right."""
    cells = list(rows)
    columns = []
    for place, heading in enumerate(headings):
        values = [row[place] for row in cells]
        numeric = all(
            isinstance(value, _Count) or type(value) in (int, float) for value in values if value is not None
        )
        texts = [shown(value) for value in (heading, *values)]
        width = min(max(map(cell_len, texts)), _MOST_PADDING)
        gaps = (" " * (width - cell_len(text)) for text in texts)
        columns.append([gap + text if numeric else text + gap for gap, text in zip(gaps, texts, strict=True)])
    print("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


class _Count(str):
    pass


def count(number: int) -> str:
    return _Count(f"{number:,}")


def shown(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).translate(_CONTROLS)


def shown_time(ms: int | None) -> str:
    if ms is None:
        return ""
    return f"{datetime.fromtimestamp(ms // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{ms % 1000:03}Z"
