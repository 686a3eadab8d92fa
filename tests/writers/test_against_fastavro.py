"""Random compatible schemas, mixed in one batch, must read as fastavro resolves them."""

import itertools
import json
import random

import pytest

from pipeline.errors import Refused
from pipeline.messages.avro import wire
from tests.writers.schemas import NOW, array_of, bare, decoded, framed, map_of, message, record_type, resolved

LOGICAL = [
    {"type": "string", "logicalType": "uuid"},
    {"type": "bytes", "logicalType": "decimal", "precision": 9},
    {"type": "int", "logicalType": "time-millis"},
    {"type": "long", "logicalType": "local-timestamp-micros"},
]
SAMPLES = {
    "null": [None],
    "boolean": [True, False],
    "int": [0, -7, 2**31 - 1],
    "long": [1, NOW, -(2**63), 2**53 + 1],
    "float": [0.5, -3.25e10],
    "double": [0.1, -1e300],
    "string": ["", "ısı", "a" * 70],
    "bytes": [b"", b"\xff\x00\x80"],
}


class Author:
    """Each method gives a type, and a function that makes values of it."""

    def __init__(self, chance):
        self.chance, self.names, self.defined = chance, map("N{}".format, itertools.count()), []

    def primitive(self, *kinds, samples=None):
        kind = self.chance.choice(kinds)
        return kind, lambda: self.chance.choice(samples or SAMPLES[kind])

    def text(self):
        if self.chance.random() < 0.7:
            return self.primitive("string")
        return self.primitive("bytes", samples=[text.encode() for text in SAMPLES["string"]])

    def array(self, items):
        return array_of(items[0]), lambda: [items[1]() for _ in range(self.chance.randrange(3))]

    def map(self, values):
        return map_of(values[0]), lambda: {key: values[1]() for key in self.chance.sample("abş", 2)[1:]}

    def optional(self, typed):
        """A union whose values all take the given branch."""
        branches = [
            typed[0],
            *self.chance.choice([["null"], ["null"], [], ["null", record_type(next(self.names))]]),
        ]
        self.chance.shuffle(branches)
        return (branches, typed[1]) if self.chance.random() < 0.3 else typed

    def record(self, name, makers, depth):
        """`makers` are called in the fields' order, since a type must be defined before it is named."""
        makers |= {next(self.names): lambda: self.anything(depth) for _ in range(self.chance.randrange(4))}
        fields = {field: makers[field]() for field in self.chance.sample(list(makers), len(makers))}
        schema = record_type(name, **{field: kind for field, (kind, _) in fields.items()})
        return schema, lambda: {field: make() for field, (_, make) in fields.items()}

    def named(self, depth):
        name, size = next(self.names), self.chance.choice([4, 8, 16, 16, 16, 16, 6])
        match self.chance.randrange(3):
            case 0:
                typed = {"type": "fixed", "name": name, "size": size}, lambda: self.chance.randbytes(size)
            case 1:
                typed = (
                    {"type": "enum", "name": name, "symbols": ["A", "B"]},
                    lambda: self.chance.choice("AB"),
                )
            case _:
                typed = self.record(name, {}, depth - 1)
        self.defined.append((name, typed[1]))
        return typed

    def anything(self, depth):
        match self.chance.randrange(7) if depth > 0 else 0:
            case 1:
                return self.array(
                    self.record(next(self.names), {"n": lambda: self.primitive("int")}, depth - 1)
                )
            case 2:
                return self.map(self.anything(depth - 1))
            case 3:
                return self.named(depth)
            case 4 if self.defined:
                return self.chance.choice(self.defined)
            case 5:
                branches = [self.primitive(kind) for kind in self.chance.sample(["null", "long", "bytes"], 2)]
                branches = branches[: self.chance.randrange(3)]
                branches.append(self.map(self.anything(depth - 1)))
                kind, make = self.record(name := next(self.names), {}, depth - 1)
                branches.append((kind, lambda: (name, make())))
                return [kind for kind, _ in branches], lambda: self.chance.choice(branches)[1]()
            case 6:
                logical = self.chance.choice(LOGICAL)
                return logical, self.primitive(logical["type"])[1]
        return self.primitive(*SAMPLES)

    def message(self):
        def some(makers):
            return {name: make for name, make in makers.items() if self.chance.random() < 0.7}

        def mapped(make):
            return lambda: self.optional(self.map(self.optional(make())))

        maps = {
            "numbers": mapped(lambda: self.primitive("int", "long", "float", "double")),
            "booleans": mapped(lambda: self.primitive("boolean")),
            "texts": mapped(self.text),
            "json": mapped(self.text),
        }
        record = {"ts": lambda: self.optional(self.primitive("int", "long"))} | some(maps)
        kind = {
            "type": "enum",
            "name": "Kind",
            "symbols": self.chance.sample(["attributes", "telemetry", "x"], 3),
        }
        fields = {
            "org": lambda: self.optional(self.text()),
            "device": lambda: self.optional(self.text()),
            "kind": lambda: self.optional((kind, lambda: self.chance.choice(["attributes", "telemetry"]))),
            "records": lambda: self.optional(self.array(self.record("Record", record, 3))),
        }
        return self.record("DeviceMessage", fields | some({"metadata": mapped(self.text)}), 3)


def traffic(chance, writers, values):
    authored = {schema_id: Author(chance).message() for schema_id in range(writers)}
    oracles = {schema_id: bare(schema) for schema_id, (schema, _) in authored.items()}
    ids = chance.choices(range(writers), k=values)
    sent = [framed(schema_id, oracles[schema_id], authored[schema_id][1]()) for schema_id in ids]
    return {schema_id: schema for schema_id, (schema, _) in authored.items()}, oracles, sent


@pytest.mark.parametrize("seed", range(4))
def test_mixed_writers_keep_their_order_and_agree_with_fastavro(seed):
    chance = random.Random(seed)
    schemas, oracles, values = traffic(chance, writers=50, values=800)
    expected = [resolved(value, oracles[value[4]]) for value in values]
    for number in range(100):
        at = chance.randrange(len(values))
        expected.insert(at, message(f"plain-{number}"))
        values.insert(at, wire.encode(expected[at]))
    assert decoded(values, schemas) == expected


@pytest.mark.parametrize("seed", range(3))
def test_damaged_values_harm_no_neighbour_and_are_judged_alike_in_any_batch(seed):
    chance = random.Random(seed)
    schemas, oracles, intact = traffic(chance, writers=20, values=1200)

    def damaged(value):
        at = chance.randrange(5, len(value))
        middle = chance.choice([b"", chance.randbytes(1), b"\xfe" + b"\xff" * 8 + b"\x01", b"\x01\x02"])
        return value[:at] + middle + value[at + 1 :]

    values = [damaged(value) if chance.random() < 0.4 else value for value in intact]
    read = decoded(values, schemas)
    assert sum(isinstance(each, str) for each in read) > 100
    for value, original, each in zip(values, intact, read, strict=True):
        if value == original:
            assert each == resolved(value, oracles[value[4]])
    accepted = [(value, each) for value, each in zip(values, read, strict=True) if not isinstance(each, str)]
    assert repr(decoded([value for value, _ in accepted], schemas)) == repr([each for _, each in accepted])
    refused = [value for value, each in zip(values, read, strict=True) if isinstance(each, str)]
    assert all(isinstance(each, str) for each in decoded(refused, schemas))


def test_a_damaged_schema_is_refused_or_read_and_never_raises():
    chance, refused = random.Random(0), 0
    junk = [None, -1, 1.5, "", "null", "Record", "DeviceMessage", [], {}, [["long"]], ["null", "null"]]
    junk += [
        {"type": kind, "name": "Kind"} for kind in ("map", "record", "enum", "fixed", "union", "cut", {})
    ]

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    for _ in range(1000):
        schema, make = Author(chance).message()
        value, schema = framed(1, bare(schema), make()), json.loads(json.dumps(schema))
        owner, key = chance.choice(list(places(schema)))
        owner[key] = chance.choice(junk)
        try:
            assert decoded([value, wire.encode(message()), value[:-1]], {1: schema})[1] == message()
        except Refused:
            refused += 1
    assert 100 < refused < 950
