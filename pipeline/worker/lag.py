"""How far the worker is behind. It asks Kafka itself, since nothing is fetched during an outage."""

from collections.abc import Mapping

from pipeline import metrics
from pipeline.broker.topics import MESSAGES, Topics
from pipeline.clock import SECOND_MS, now_ms
from pipeline.store.checkpoints import Checkpoint


class Lag:
    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self._level_ms: dict[int, int] = {}
        """When each partition was last seen with nothing waiting."""

    def measure(self, committed: Mapping[int, Checkpoint]) -> None:
        asked_ms = now_ms()
        ends = self._topics.end_offsets(MESSAGES, committed)
        for partition in self._level_ms.keys() - committed.keys():
            del self._level_ms[partition]
            metrics.lag_messages.remove(str(partition))
            metrics.lag_seconds.remove(str(partition))
        metrics.orgs_behind.set(len({org for point in committed.values() for org in point.behind}))
        for partition, point in committed.items():
            checkpoint = point.settled
            waiting = max(ends[partition] - checkpoint.offset, 0)
            known_ms = max(self._level_ms.get(partition, 0), checkpoint.newest_ms)
            self._level_ms[partition] = known_ms if waiting and known_ms else asked_ms
            metrics.lag_messages.labels(partition).set(waiting)
            metrics.lag_seconds.labels(partition).set(
                max(asked_ms - self._level_ms[partition], 0) / SECOND_MS
            )
