"""A worker's stages with no server: partitions are lists, and the store keeps the head's rows."""

import json
import math
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from pipeline.batch import accounts, forwarding
from pipeline.batch.admission import admit
from pipeline.batch.budget import BATCH_BYTES, Budget
from pipeline.batch.context import Context
from pipeline.batch.decoded_batch import decoded_batch
from pipeline.batch.dry_run import UnsavedControl
from pipeline.batch.fetched import Fetched
from pipeline.batch.progress import progress
from pipeline.batch.senders import senders_of
from pipeline.clock import now_ms
from pipeline.control import events
from pipeline.control.decisions import decide
from pipeline.control.owners import home_of
from pipeline.control.state import ControlState
from pipeline.state.memory import Memory
from pipeline.store import head
from pipeline.store.checkpoints import Checkpoint
from pipeline.worker.slow_flows.backlog import Backlog
from pipeline.worker.slow_flows.offsets import decide_for_those_in_step, moved_on
from tests.model import checks
from tests.model.flows import identity, normal
from tests.model.ledger import encoded, key_of
from tests.model.store import Arrival, Model, Org


def table(rows, **types):
    return pa.Table.from_pylist(rows, pa.schema(types.items()))


def keys_of(key_list):
    return key_list.split("\n")[:-1]


class MemoryStore:
    """Answers as `store.lookups.Lookups` does. `test_lookups.py` holds it to that."""

    def __init__(self):
        self.readings, self.latest, self.attributes = defaultdict(list), defaultdict(dict), {}
        self.replaced, self.usage = [], Counter()

    def add(self, batches):
        for row in (row for batch in batches for row in batch.to_pylist()):
            device, ts = (row["org"], row["device"], row["incarnation"]), round(row["ts"].timestamp() * 1000)
            if row["kind"] == head.REPLACED:
                self.replaced.append((*device, ts, row["revision"], *keys_of(row["number_keys"])))
                continue
            numbers = zip(keys_of(row["number_keys"]), row["numbers"], strict=True)
            texts = zip(keys_of(row["other_keys"]), row["other_values"], strict=True)
            values = {key: (value, "") for key, value in numbers} | {key: (0.0, text) for key, text in texts}
            if row["kind"] == head.READING:
                self.readings[*device, ts].append((row["fingerprint"], row["revision"], values))
                for key, value in values.items() if row["moves_latest"] else ():
                    ranked = ts, -row["revision"], *value
                    self.latest[device][key] = max(self.latest[device].get(key, ranked), ranked)
            elif row["kind"] == head.ATTRIBUTES:
                self.attributes |= {(*device, key): (ts, *value) for key, value in values.items()}
            elif row["kind"] == head.USAGE:
                self.usage.update({(row["org"], name): n for name, n in json.loads(row["note"]).items()})

    def newest_timestamps(self, devices):
        found = [
            {"row": asked["row"], "ts": max(latest.values())[0]}
            for asked in devices.to_pylist()
            if (latest := self.latest[asked["org"], asked["device"], asked["incarnation"]])
        ]
        return table(found, row=pa.int64(), ts=pa.int64())

    def latest_values(self, series):
        found = [
            {"row": asked["row"], "ts": latest[0], "value": latest[2], "text": latest[3]}
            for asked in series.to_pylist()
            if (latest := self.latest[asked["org"], asked["device"], asked["incarnation"]].get(asked["key"]))
        ]
        return table(found, row=pa.int64(), ts=pa.int64(), value=pa.float64(), text=pa.string())

    def latest_sizes(self, series):
        found = self.latest_values(series).to_pylist()
        return table(
            [each | {"size": len(each["text"].encode())} for each in found], row=pa.int64(), size=pa.int64()
        )

    def records_at(self, records):
        wanted, found = set(records["fingerprint"].to_pylist()), {}
        for asked in records.to_pylist():
            for fingerprint, revision, _ in self._at(asked):
                named = asked | {"fingerprint": fingerprint if fingerprint in wanted else None}
                found[tuple(named.values())] = named | {"revision": revision, "summarised": False}
        more = pa.field("revision", pa.uint32()), pa.field("summarised", pa.bool_())
        return pa.Table.from_pylist(list(found.values()), pa.schema([*records.schema, *more]))

    def values_at(self, points):
        found = {}
        for asked in points.to_pylist():
            for _, revision, values in self._at(asked):
                if asked["key"] in values:
                    number, text = values[asked["key"]]
                    bits = (
                        xxh3_64_intdigest(text.encode()) if text else np.float64(number + 0.0).view(np.uint64)
                    )
                    found[asked["row"]] = {"revision": revision, "is_number": not text, "hash": int(bits)}
        rows = [{"row": row} | value for row, value in found.items()]
        return table(rows, row=pa.int64(), revision=pa.uint32(), is_number=pa.bool_(), hash=pa.uint64())

    def _at(self, asked):
        return self.readings[
            asked["org"], asked["device"], asked["incarnation"], round(asked["ts"].timestamp() * 1000)
        ]

    def forgetful_hours(self, hours, now_ms):
        return []  # Nothing expires here.


class Simulation:
    """`flows` gives organisations' root flows, as `writing.flow_of` does."""

    def __init__(self, plans=None, flows=None, partitions=1):
        state, self.orgs = ControlState(), {"default": Org()}
        changes = [events.CreateOrg(events.Org("default")), events.SetHomes(0, partitions)]
        for name, plan in (plans or {}).items():
            changes += events.CreateOrg(events.Org(name)), events.ChangePlan(name, **plan)
            self.orgs[name] = Org(**plan)
        for name, flow in (flows or {}).items():
            changes.append(events.SaveFlow(name, "root", flow.source))
            self.orgs[name].flows["root"].append((0, flow.steps))
        self.control, self.store, self.dead_letters = UnsavedControl(state), MemoryStore(), {}
        for event in changes:
            self.change(event, 0)
        self.lookups, self.now_ms = self.store, now_ms()
        self.log = [[] for _ in range(partitions)]
        self.checkpoints = dict.fromkeys(range(partitions), Checkpoint())
        self._sent = []
        self.restart()

    def change(self, event, at_ms):
        state = self.control.state
        for record in decide(state, event, state.sequence + 1, at_ms):
            state.apply(record)

    def restart(self):
        real = Context.of(self.control, None, Memory(30, 3600))
        self.context = Context(self.control, self.lookups, real.memory, real.choose_flows)

    def send(self, messages, partition=None):
        """To each one's home, unless a partition is given."""
        for message in messages:
            at = home_of(self.control.state, key_of(message) or "") if partition is None else partition
            self._sent.append((message, Arrival(self.now_ms, at, len(self.log[at]))))
            self.log[at].append(encoded(message))

    def fetch(self, partition, start, count=None):
        values = self.log[partition][start:][:count]
        return Fetched.of(pa.array(values, pa.binary()), partition, self.now_ms, start)

    def commit(self, partition=0, count=None, *, seconds=math.inf, size_bytes=BATCH_BYTES, crash=False):
        """One batch. With `crash`, the worker dies once it has forwarded."""
        batch = decoded_batch(self.fetch(partition, self.checkpoints[partition].offset, count))
        due, reached = progress(batch, self.checkpoints, self.control.state.homes)
        arrived = admit(batch, senders_of(batch.messages, self.control.state), due)
        budget = Budget(arrived.senders, seconds, size_bytes)
        decision, reached = decide_for_those_in_step(arrived, self.checkpoints, reached, self.context, budget)
        for home, value, _ in forwarding.envelopes(arrived, reached):
            self.log[home].append(value)
        if crash:
            self.restart()
        else:
            self.write(decision, reached, accounts.arrival_rows(arrived, decision.has_readings))
        return decision

    def backlog(self, org, partition=0):
        point = self.checkpoints[partition]
        position = point.behind[org]
        return Backlog(org, self.fetch(partition, position.offset), position, point.offset, None)

    def take_turn(self, org, backlog, seconds=math.inf):
        if decided := backlog.work(self.context, seconds):
            point = moved_on(self.checkpoints[backlog.partition], org, decided.reached)
            self.write(decided.decision, {backlog.partition: point})
        return decided

    def drain(self):
        while waiting := [at for at, point in self.checkpoints.items() if point.offset < len(self.log[at])]:
            self.commit(waiting[0])
        for partition, point in self.checkpoints.items():
            for org in point.behind:
                backlog = self.backlog(org, partition)
                while not backlog.finished:
                    self.take_turn(org, backlog)

    def write(self, decision, reached, arrivals=()):
        self.store.add([*decision.rows, *arrivals])
        self.checkpoints = self.checkpoints | reached
        batch = decision.admitted.batch
        for letter in decision.dead_letters:
            position = batch.first_partition[letter.message], batch.first_offset[letter.message]
            assert position not in self.dead_letters
            self.dead_letters[position] = letter.reason, letter.places

    def check(self):
        """Store all that waits, and assert that the store is as the model says. Returns the model."""
        self.drain()
        model, state = Model(self.orgs), self.control.state
        for name, org in model.orgs.items():
            org.winners = set(state.key_ids[name]) if not state.room_for_keys(name) else None
        for message, arrival in self._sent:
            model.take(message, arrival)
        assert self.dead_letters == {each.arrival[1:]: (each.reason, each.records) for each in model.letters}
        for part, (held, wanted) in self._comparable(model).items():
            assert held == wanted, (part, set(held.items()) ^ set(wanted.items()))
        return model

    def _comparable(self, model):
        store = self.store
        devices = [
            (name, each, device) for name, org in model.orgs.items() for each, device in org.devices.items()
        ]

        def plain(number, text):
            return identity(normal(json.loads(text)) if text else number)

        return {
            "readings": (
                Counter(
                    (
                        org,
                        device,
                        ts,
                        fingerprint,
                        frozenset((k, plain(*v)) for k, v in values.items()),
                    )
                    for (org, device, _, ts), rows in store.readings.items()
                    for fingerprint, _, values in rows
                ),
                Counter(
                    (
                        org,
                        name,
                        ts,
                        checks.fingerprint(sent),
                        frozenset((k, identity(v)) for k, v in values.items()),
                    )
                    for org, name, device in devices
                    for ts, values, sent in device.readings
                ),
            ),
            "replaced numbers": (
                Counter(store.replaced),
                Counter(
                    (org, name, 0, ts, revision, key)
                    for org, name, device in devices
                    for ts, revision, key in _replaced_numbers(device.readings)
                ),
            ),
            "latest": (
                {
                    (org, device, key): (ts, plain(*value))
                    for (org, device, _), latest in store.latest.items()
                    for key, (ts, _, *value) in latest.items()
                },
                {
                    (org, name, k): (ts, identity(v))
                    for org, name, device in devices
                    for k, (ts, v) in device.latest.items()
                },
            ),
            "attributes": (
                {
                    (org, device, key): (ts, plain(*value))
                    for (org, device, _, key), (ts, *value) in store.attributes.items()
                },
                {
                    (org, name, k): (ts, identity(v))
                    for org, name, device in devices
                    for k, (ts, v) in device.attributes.items()
                },
            ),
            "usage": (
                +store.usage,
                +Counter(
                    {
                        (name, counter): getattr(org, counter).total()
                        for name, org in model.orgs.items()
                        for counter in ("messages", "data_points")
                    }
                ),
            ),
        }


def _replaced_numbers(readings):
    revisions, numbers = Counter(), {}
    for ts, values, _ in readings:
        for key, value in values.items():
            if (ts, key) in numbers:
                yield ts, numbers.pop((ts, key)), key
            if type(value) is float:
                numbers[ts, key] = revisions[ts]
        revisions[ts] += 1


def stored_records(decision):
    return int(np.count_nonzero(decision.outcomes.readings))
