"""Read the messages of organisations that are behind a second time, and store them between batches."""

from pipeline.batch import lanes
from pipeline.batch.decoded_batch import read_slices
from pipeline.batch.pace import Overrun, Pace
from pipeline.batch.senders import senders_of
from pipeline.messages.avro.decode import Registered
from pipeline.worker.faust_internals import reread
from pipeline.worker.tenure import Outdated, Services, Tenure

_MOST_IN_HAND = 4  # Each holds a decoded batch. Further organisations wait for one of these to be stored.
# A portion is sized to take a few turns, so that progress shows and a crash wastes little.
_FEWEST_RECORDS, _MOST_RECORDS = 1_000, 1_000_000
_TURNS_A_PORTION = 4


class CatchUp:
    """For one tenure. Organisations take turns, each of half the time between batches."""

    def __init__(self, services: Services, tenure: Tenure, registered: Registered | None) -> None:
        self._services, self._tenure, self._registered = services, tenure, registered
        self._in_hand: dict[str, lanes.Portion] = {}
        self._records: dict[str, float] = {}
        """The size of each organisation's next portion, in the order of their turns."""

    def take_turn(self) -> bool:
        """Returns whether there was work that could be done."""
        if (org := self._next_org()) is None:
            return False
        portion = self._in_hand[org] = self._in_hand.get(org) or self._read(org)
        self._tenure.check()
        homes = self._services.control.state.homes
        if homes.hold and not homes.offsets:  # A hold at given offsets waits for this work.
            return False
        try:
            self._tenure.commit_late(portion)
        except Overrun:
            portion.pace.next_turn()
        else:
            del self._in_hand[org]
            fitting = self._records[org] * _TURNS_A_PORTION / portion.pace.turns
            self._records[org] = min(max(fitting, _FEWEST_RECORDS), _MOST_RECORDS)
        return True

    def _next_org(self) -> str | None:
        behind = {org for point in self._tenure.checkpoints.values() for org in point.behind}
        newcomers = dict.fromkeys(behind - self._records.keys(), float(_FEWEST_RECORDS))
        self._records = newcomers | {org: size for org, size in self._records.items() if org in behind}
        for org in self._records:
            if org in self._in_hand or len(self._in_hand) < _MOST_IN_HAND:
                self._records[org] = self._records.pop(org)
                return org
        return None

    def _read(self, org: str) -> lanes.Portion:
        settings = self._services.settings
        points = {at: point for at, point in self._tenure.checkpoints.items() if org in point.behind}
        partition = min(points, key=lambda at: points[at].behind[org].newest_ms)
        point = points[partition]
        # A whole batch, since most may be others' messages. With less, a busy worker would outrun it.
        if (slices := reread(settings, partition, point.behind[org].offset, point.offset)) is None:
            raise Outdated
        inbox = read_slices(slices, self._registered)
        senders = senders_of(inbox.messages, self._services.control.state)
        pace = Pace(senders.orgs, settings.batch_seconds / 2)
        return lanes.portion_of(inbox, senders, org, slices[-1], point, self._records[org], pace)
