"""A worker's connections, which last as long as the process."""

import threading
from dataclasses import dataclass, field

from pipeline.broker.delivery import SyncProducer
from pipeline.broker.topics import Topics
from pipeline.control.log import ControlLog
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store


@dataclass(frozen=True)
class Services:
    settings: Settings
    store: Store
    topics: Topics
    producer: SyncProducer
    control: ControlLog
    stopping: threading.Event = field(default_factory=threading.Event)
