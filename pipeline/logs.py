"""One line an event, as text or as JSON."""

import logging
import time
from datetime import UTC, datetime

import msgspec

from pipeline.settings import Settings


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry).decode()


class _Text(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record).replace("\n", "\\n")


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s.%(msecs)03dZ %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%S")
    handler.setFormatter(_Json() if settings.log_format == "json" else text)
    # Faust's services announce each start and stop, under the logger of whichever module subclasses them.
    handler.addFilter(lambda record: record.levelno > logging.INFO or not str(record.msg).startswith("[^"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("pipeline").setLevel(logging.INFO)
    # These repeat, many times a second, an outage that Tidemark reports itself.
    for name in ("aiokafka", "librdkafka", "clickhouse_connect", "urllib3", "mode.timers"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
