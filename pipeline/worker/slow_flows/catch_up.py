"""Organisations that are behind take turns at their backlogs, between batches."""

from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from pipeline.messages.avro.decode import Registered
from pipeline.store.checkpoints import Checkpoint
from pipeline.worker.partition_owner import PartitionOwner
from pipeline.worker.poison.isolation import SUSPECT_STARTS, poison_in_backlog
from pipeline.worker.rereading import reread
from pipeline.worker.services import Services
from pipeline.worker.slow_flows.backlog import FIRST_WEIGHT, Backlog
from pipeline.worker.slow_flows.offsets import moved_on

_HELD_BYTES = 192 << 20  # Past this, further organisations wait until a backlog is stored.
_READS_AT_ONCE = 2

_readers = ThreadPoolExecutor(_READS_AT_ONCE, "reread")


class CatchUp:
    """For one claim. Backlogs are read and decoded on other threads, so that no batch waits for that."""

    def __init__(self, services: Services, owner: PartitionOwner, registered: Registered | None) -> None:
        self._services, self._owner, self._registered = services, owner, registered
        self._backlogs: dict[str, Future[Backlog]] = {}
        self._portion_weights: dict[str, float] = {}
        """The size of each organisation's next portion, in the order of their turns."""
        self._had_poison: set[str] = set()

    @property
    def behind(self) -> set[str]:
        return {org for point in self._owner.checkpoints.values() for org in point.behind}

    def take_turn(self) -> bool:
        """Returns whether there was work that could be done."""
        if (org := self._next_org()) is None:
            return False
        owner, backlog = self._owner, self._backlogs[org].result()
        owner.check()
        homes = self._services.control.state.homes
        if homes.hold and not homes.offsets:  # A hold at given offsets waits for this work.
            return False
        if decided := backlog.work(owner.context, self._services.settings.batch_seconds / 2):
            point = owner.checkpoints[backlog.partition]
            reached = replace(decided.reached, schemas=point.behind[org].schemas)
            owner.write(decided.decision, {backlog.partition: moved_on(point, org, reached)})
        self._portion_weights[org] = backlog.portion_weight
        if backlog.finished:
            del self._backlogs[org]
        return True

    def _next_org(self) -> str | None:
        """Starts the reads that there is room for, and names the first organisation whose read is done."""
        behind, weights = self.behind, self._portion_weights
        weights = dict.fromkeys(behind - weights.keys(), float(FIRST_WEIGHT)) | weights
        self._portion_weights = weights = {org: weight for org, weight in weights.items() if org in behind}
        read = {org: future.result() for org, future in self._backlogs.items() if future.done()}
        if sum(backlog.size_bytes for backlog in read.values()) < _HELD_BYTES:
            room = _READS_AT_ONCE - (len(self._backlogs) - len(read))
            for org in [org for org in weights if org not in self._backlogs][:room]:
                points = {at: point for at, point in self._owner.checkpoints.items() if org in point.behind}
                oldest = min(points, key=lambda at: points[at].behind[org].newest_ms)
                self._backlogs[org] = _readers.submit(self._read, org, oldest, points[oldest], weights[org])
        for org in weights:
            if org in read:
                weights[org] = weights.pop(org)
                return org
        return None

    def _read(self, org: str, partition: int, point: Checkpoint, portion_weight: float) -> Backlog:
        """A whole batch, since most may be others' messages. With less, a busy worker would outrun it."""
        position, poison = point.behind[org], {}
        fetched = reread(self._services.settings, partition, position.offset, point.offset)
        if position.starts >= SUSPECT_STARTS or org in self._had_poison:
            poison = poison_in_backlog(self._services, fetched, org, position)
            self._had_poison = self._had_poison | {org} if poison else self._had_poison - {org}
        backlog = Backlog(org, fetched, position, point.offset, self._registered, poison)
        backlog.portion_weight = portion_weight
        return backlog
