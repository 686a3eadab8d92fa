"""One line an event, as text or as JSON."""

import json
import logging
import re
import threading
import time
from datetime import UTC, datetime

from pipeline.settings import Settings

UPGRADE_PROGRESS = "Upgrading the store: "
"""Begins each line of progress that `migrate` prints, and that `up` passes on."""

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Text(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def format(self, record: logging.LogRecord) -> str:
        return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], super().format(record))


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s.%(msecs)03dZ %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%S")
    handler.setFormatter(_Json() if settings.log_format == "json" else text)
    # Faust's services announce each start and stop, under the logger of whichever module subclasses them.
    handler.addFilter(lambda record: record.levelno > logging.INFO or not str(record.msg).startswith("[^"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    threading.excepthook = lambda crash: logging.error("a thread has crashed", exc_info=crash.exc_value)
    logging.getLogger("pipeline").setLevel(logging.INFO)
    # These repeat, many times a second, an outage that Tidemark reports itself.
    for name in ("aiokafka", "librdkafka", "clickhouse_connect", "urllib3", "mode.timers"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
