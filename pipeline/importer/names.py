"""What exports call the columns that are not measurements. Lists are in `plain_name` form."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_SHOWN_NAMES = 10

TIME = ("ts", "timestamp", "time", "datetime", "lastchanged", "lastupdated", "createdat", "date", "epoch")
DEVICE = ("device", "deviceid", "devicename", "entityname", "deveui")
KEY = (
    "key",
    "field",
    "metric",
    "series",
    "sensor",
    "variable",
    "parameter",
    "measurement",
    "tag",
    "name",
    "topic",
)
VALUES = ("values", "fields")  # Tidemark's and ThingsBoard's; Telegraf's.
ROLLUP = {"key", "sum", "count", "min", "max"}  # Of Tidemark's export at any level but raw.
ABOUT_VALUE = ("unit", "units", "quality", "tags")

INFLUX_KEY, INFLUX_VALUE = "_field", "_value"
INFLUX_EXTRAS = {"result", "table", "_start", "_stop"}


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def is_time_name(name: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return plain_name(name) in TIME or any(word in (*TIME, "unix", "unixtime", "utc") for word in words)


def lookalikes(names: Iterable[str]) -> list[str]:
    """Names that differ only in letter case, in how accents are written, or at their ends."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(" ."), []).append(name)
    return [name for group in groups.values() if len(group) > 1 for name in group]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN_NAMES
    return ", ".join(map(repr, names[:_SHOWN_NAMES])) + f" and {more:,} more" * (more > 0)
