"""The requests that travel on the control topic. `decisions` says what each one does."""

from typing import Annotated, TypeAlias

from msgspec import UNSET, Meta, Struct, UnsetType

from pipeline.store.levels import RAW_DAYS, Retention

OrgId: TypeAlias = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z", max_length=64)]
RetentionDays: TypeAlias = Annotated[int, Meta(ge=1, le=36_500)]
MaxKeys: TypeAlias = Annotated[int, Meta(ge=1, le=10_000_000)]
MonthlyMessages: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]


class Org(Struct, frozen=True):
    """An organisation and its plan."""

    id: OrgId
    retention_days: RetentionDays | None = None
    max_keys: MaxKeys = 100_000
    monthly_messages: MonthlyMessages | None = None
    raw_days: RetentionDays = RAW_DAYS

    @property
    def retention(self) -> Retention:
        return Retention(self.retention_days, self.raw_days)


class Spread(Struct, frozen=True):
    """A change in the number of home partitions, and the offsets from which the new number applied."""

    before: int
    after: int
    offsets: dict[int, int]


class _Event(Struct, tag=True, frozen=True):
    pass


class CreateOrg(_Event, frozen=True):
    org: Org


class ChangePlan(_Event, frozen=True):
    org: str
    retention_days: RetentionDays | UnsetType | None = UNSET
    max_keys: MaxKeys | UnsetType = UNSET
    monthly_messages: MonthlyMessages | UnsetType | None = UNSET
    raw_days: RetentionDays | UnsetType = UNSET


class AddKeys(_Event, frozen=True):
    keys: list[tuple[str, str]]
    """Organisations and key names, in the order in which they should get ids."""


class SaveFlow(_Event, frozen=True):
    org: str
    name: str
    source: str
    """Empty to delete the flow."""


class ApplyFlowsToBacklog(_Event, frozen=True):
    """Messages that have arrived and are not yet committed run the flows and profiles now in force."""

    org: str


class SetProfile(_Event, frozen=True):
    org: str
    device: str
    profile: str
    """Empty for none."""


class DeleteDevice(_Event, frozen=True):
    org: str
    device: str


class Revoke(_Event, frozen=True):
    org: str
    ids: list[str]
    """Of API keys and device tokens. They say nothing of the secrets."""


class Claim(_Event, frozen=True):
    """A worker takes partitions. The event's sequence number is its owner epoch."""

    partitions: list[int]
    address: str


class Hold(_Event, frozen=True):
    """Stop all workers, so that homes can change. The event's sequence number names the hold."""


class HoldAt(_Event, frozen=True):
    """Let workers go on up to these offsets."""

    hold: int
    offsets: dict[int, int]


class SetHomes(_Event, frozen=True):
    """End a hold with this many home partitions. A new store has hold 0."""

    hold: int
    count: int


class RepeatSpreads(_Event, frozen=True):
    """After a restore: go back to the homes before the first, and make each change again at its offsets."""

    spreads: Annotated[list[Spread], Meta(min_length=1)]
    topic_id: str
    """Of the messages topic, to which the offsets belong."""


Event: TypeAlias = (
    CreateOrg
    | ChangePlan
    | AddKeys
    | SaveFlow
    | ApplyFlowsToBacklog
    | SetProfile
    | DeleteDevice
    | Revoke
    | Claim
    | Hold
    | HoldAt
    | SetHomes
    | RepeatSpreads
)
