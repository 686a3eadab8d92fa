"""A deployment whose workers can be sabotaged, and the evidence of what they did."""

import json
import signal
from contextlib import contextmanager, suppress

from pipeline.broker.topics import MESSAGES
from pipeline.errors import Unavailable
from pipeline.store.checkpoints import load_checkpoints
from pipeline.store.compaction.schedule import measure_head
from tests.support.deployment import Deployment, eventually

PATIENCE_SECONDS = 150
PROXY_TIMEOUT_SECONDS = 4
SETTINGS = {
    "session_seconds": 2,
    "batch_seconds": 0.2,
    "forget_period": 10,
    # So that nothing expires during a long run.
    "online_seconds": 86_400,
    "forget_time": 7200,
}


def soon(condition, what):
    def despite_outages():
        with suppress(Unavailable):
            return condition()
        return None

    return eventually(despite_outages, PATIENCE_SECONDS, what)


class Rig(Deployment):
    """With a `proxy`, workers reach ClickHouse through it, and give up on an answer early."""

    def __init__(self, kafka, clickhouse, folder, /, proxy=None, **settings):
        super().__init__(kafka, clickhouse, folder, **SETTINGS | settings)
        self.kafka, self.clickhouse, self.proxy = kafka, clickhouse, proxy
        self.workers = []
        """Those that should be running."""
        self._trace, self._events = (folder / "trace").open("a+b"), []

    def add_worker(self, *, wait=False, **settings):
        if self.proxy:
            url = self.variables["clickhouse"]
            settings["clickhouse"] = url.replace(f":{self.clickhouse.port}/", f":{self.proxy.server_port}/")
            settings["clickhouse_timeout"] = PROXY_TIMEOUT_SECONDS
        worker = self.start_worker(module="tests.faults.saboteur", wait=False, data=self.folder, **settings)
        self.workers.append(worker)
        if wait:
            soon(worker.ready, "a worker to be ready")
        return worker

    def end(self, worker, how=None):
        """Signal the worker, or else expect it to end by itself. Returns its exit status."""
        self.workers.remove(worker)
        if how:
            worker.process.send_signal(how)
        return worker.process.wait(PATIENCE_SECONDS)

    def order(self, step, action):
        """Have the next worker that reaches the step act. Returns a function that waits for it to."""
        mark = self.mark()
        self._post(f"{step}.order", action)

        def struck():
            event = self.expect("struck", mark, step=step)
            return next(each for each in self.workers if each.process.pid == event["pid"]), event

        return struck

    def hurried(self):
        """Meanwhile workers compact whenever there is something new, and try again at once if that fails."""
        return self._posted("hurried", "")

    def altered(self, text, timeout_seconds=None, **settings):
        """Meanwhile a statement that holds `text` has this time-out, not an hour, and these settings."""
        change = {"text": text, "timeout_seconds": timeout_seconds, "settings": settings}
        return self._posted("altered", json.dumps(change))

    def _post(self, name, text):
        (draft := self.folder / "draft").write_text(text)
        return draft.replace(self.folder / name)

    @contextmanager
    def _posted(self, name, text):
        file = self._post(name, text)
        yield
        file.unlink()

    def compact(self, *, everything=True):
        """Once a worker has compacted what is new, since two compactors keep ending each other's claims."""
        with self.hurried():
            soon(lambda: not measure_head(self.store).new_rows, f"a compaction; see {self.folder}")
        super().compact(everything=everything)

    def mark(self):
        """The present place in the workers' trace."""
        while (line := self._trace.readline()).endswith(b"\n"):
            self._events.append(json.loads(line))
        self._trace.seek(-len(line), 1)
        return len(self._events)

    def events(self, name, mark=0, **details):
        self.mark()
        return [each for each in self._events[mark:] if (details | {"event": name}).items() <= each.items()]

    def expect(self, name, mark=0, **details):
        return soon(lambda: self.events(name, mark, **details), f"{name} {details}; see {self.folder}")[0]

    def expect_replay(self, batch):
        """Wait until a later owner takes up the offset at which this batch began."""
        partition, offset, _ = batch["ranges"][0]

        def replays():
            later = [each for each in self.events("began") if each["epoch"] > batch["epoch"]]
            return any(piece[:2] == [partition, offset] for each in later for piece in each["ranges"])

        soon(replays, f"a replay of {batch}")

    def has_stored(self, insert):
        """Ask soon after the insert, before a compaction empties its segment."""
        return bool(
            self.rows("SELECT 1 FROM head WHERE batch = {number:UInt64} LIMIT 1", number=insert["number"])
        )

    def catch_up(self):
        """Wait until all that is in Kafka by now is committed, though more may keep coming."""
        topic = soon(lambda: self.topics.describe(MESSAGES), "Kafka")
        ends = soon(lambda: self.topics.end_offsets(MESSAGES, range(topic.partitions)), "Kafka")

        def caught_up():
            for worker in self.workers:
                assert worker.process.poll() is None, worker.log[-5000:]
            stored = load_checkpoints(self.store)
            return all(
                at in stored and stored[at].topic_id == topic.id and stored[at].settled.offset >= end
                for at, end in ends.items()
            )

        soon(caught_up, f"workers to catch up; see {self.folder}")

    def partitions(self):
        return self.topics.describe(MESSAGES).partitions

    def owners(self):
        """The workers that hold a claim."""
        addresses = {owner.address for owner in soon(self.control.sync, "the owners").owners.values()}
        return [worker for worker in self.workers if worker.url in addresses]

    def times_said(self, text):
        return sum(service.log.count(text) for service in self.services)

    def __exit__(self, *failure):
        for worker in self.workers:
            worker.process.send_signal(signal.SIGKILL)
        self._trace.close()
        for server in self.kafka, self.clickhouse:  # Other tests share them.
            if not server.running:
                server.restart()
        super().__exit__(*failure)
