"""Make Kafka and ClickHouse ready for this release. Safe to repeat, and to run twice at once."""

from collections.abc import Callable
from contextlib import closing

from pipeline.broker.topics import MESSAGES, Topics
from pipeline.control.events import CreateOrg, Org, SetHomes
from pipeline.control.log import ControlLog
from pipeline.control.state import ControlState
from pipeline.errors import Refused
from pipeline.retrying import patiently
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store
from pipeline.store.control_records import load_control_records
from pipeline.store.credentials import apply_revocations
from pipeline.store.migrations import Migration, migrate

DEFAULT_ORG = "default"

_NEW_TOPIC_SECONDS = 10


def set_up(settings: Settings, report: Callable[[str], None] = lambda _: None) -> list[Migration]:
    applied = migrate(settings, report)
    store, topics = Store(settings), Topics(settings)
    known = ControlState.of(load_control_records(store))
    topics.create_missing(max(settings.partitions, known.homes.count))
    with closing(ControlLog(settings, store)) as control:
        # A new topic takes a moment to get its leaders.
        state = patiently(control.sync, _NEW_TOPIC_SECONDS)
        apply_revocations(store)
        partitions = patiently(lambda: topics.describe(MESSAGES), _NEW_TOPIC_SECONDS).partitions
        topics.require_append_time(MESSAGES)
        if partitions < state.homes.count:
            raise Refused(
                f"the messages topic has {partitions} partitions: add to it until it has {state.homes.count}"
            )
        if not state.homes.count:
            control.submit(SetHomes(0, partitions))
        if DEFAULT_ORG not in state.orgs:
            control.submit(CreateOrg(Org(DEFAULT_ORG)))
    return applied
