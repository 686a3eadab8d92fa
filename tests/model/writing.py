"""The model's flows as documents that the engine takes, and a generator of random ones."""

import json
import random
from typing import NamedTuple

import yaml

from tests.model.flows import DEFAULT_STEPS


def sql(expression):
    match expression:
        case "literal", value:
            return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else json.dumps(value)
        case "key", key:
            return key if key.isascii() and key.isalpha() else '"' + key.replace('"', '""') + '"'
        case ("msg" | "metadata" | "latest" | "latest_ts" as origin, name):
            return f"{origin}.{name}"
    name, parts = expression[0], [sql(each) for each in expression[1:]]
    if name.islower():
        return f"{name}({', '.join(parts)})"
    if "CAST" in name:
        return "{0}({2} AS {1})".format(*name.split(), *parts)
    forms = {"CASE": "CASE WHEN {} THEN {} ELSE {} END", "NOT": "(NOT {})", "IS NULL": "({} IS NULL)"}
    return (forms | {"IN": "({} IN ({}, {}))"}).get(name, f"({{}} {name} {{}})").format(*parts)


def document(steps):
    """The steps as a flow's author writes them."""

    def written(step):
        match step:
            case (block,):
                return block
            case "filter", condition:
                return {"filter": sql(condition)}
            case "if", condition, then, otherwise:
                return {"if": sql(condition), "then": document(then), "else": document(otherwise)}
            case "set", expressions:
                return {"set": {key: sql(each) for key, each in expressions.items()}}
            case block, argument:
                return {block: argument}

    return [written(step) for step in steps]


class WrittenFlow(NamedTuple):
    source: str
    steps: list


def flow_of(steps):
    return WrittenFlow(json.dumps({"steps": document(steps)}), steps)


KEYS = ["a", "b", "A", "on", "flow (l,min)", "sıcaklık", "n", "n.x"]
_TEXTS = ["", "on", "007", "1.5", "it's", 'say "ç"\n', "true"]
_NUMBERS = [0, 1, 2, 3, -1, 0.5, 10, 21.7]


def random_values(rng, keys=KEYS):
    """A record for random flows to work on: mostly numbers, with every other type among them."""

    def value():
        if rng.random() < 0.85:
            return rng.choice(_NUMBERS)
        nested = {"x": rng.choice([1, "on", None, {"y": True, "z": 2**60}]), "list": [1, {"k": 2}]}
        return rng.choice([rng.choice(_TEXTS), rng.random() < 0.5, nested, {}, [1], 2**53 + 1, 1e300])

    return {key: value() for key in keys if rng.random() < 0.75}


def random_flow(seed, keys=KEYS):
    """A valid flow over these keys, as YAML or JSON. About half of them read `latest`."""
    rng = random.Random(seed)
    steps = _Generator(rng, keys).flow()
    root = {"steps": document(steps)}
    as_yaml = yaml.safe_dump(root, sort_keys=False, allow_unicode=True)
    return WrittenFlow(rng.choice([json.dumps(root), as_yaml]), steps)


class _Generator:
    def __init__(self, rng, keys):
        self.rng, self.keys, self.names = rng, list(keys), {}

    def flow(self):
        rng, steps = self.rng, []
        if rng.random() < 0.5:
            self.names = {name: rng.choice(self.keys) for name in ["p", "q"][: rng.randint(1, 2)]}
            steps = [("latest", self.names), self.feedback()]
        steps += [self.step(2) for _ in range(rng.randint(1, 3))]
        return steps + rng.choice([DEFAULT_STEPS, [("save_telemetry",)]])

    def feedback(self):
        """A step whose effect on a latest value depends on that value."""
        name, key = self.rng.choice(list(self.names.items()))
        now, before = ("key", key), ("latest", name)
        moved = (">=", ("abs", ("-", now, before)), ("literal", self.rng.choice([1, 3, 12])))
        return self.rng.choice(
            [
                ("filter", ("OR", ("IS NULL", before), moved)),
                ("filter", ("IS DISTINCT FROM", now, before)),
                ("set", {key: ("+", now, ("coalesce", before, ("literal", 0)))}),
                ("set", {key: ("CASE", ("IS DISTINCT FROM", now, before), now, ("literal", None))}),
                ("set", {"age": ("-", ("msg", "ts"), ("latest_ts", name))}),
            ]
        )

    def step(self, depth):
        rng, keys = self.rng, self.keys
        match rng.choice(["filter", "set", "set", "rename", "keep", "drop", "flatten", *["if"] * depth]):
            case "filter":
                return "filter", self.expression("boolean", 2)
            case "set":
                types = ["number", "number", "text", "boolean"]
                return "set", {
                    key: self.expression(rng.choice(types), 3) for key in self.some([*keys, "new"])
                }
            case "rename":
                return "rename", {key: rng.choice([*keys, "new"]) for key in self.some(keys)}
            case "keep":
                return "keep", [*self.some(keys), rng.choice(["?", "[a-n]*", "*.*"])]
            case "drop":
                return "drop", self.some([*keys, "n*", "[!a-z]", "*l*"])
            case "flatten":
                return ("flatten",)
        ends = [[], [], [("save_telemetry",)], [("save_attributes",)]]
        return "if", self.expression("boolean", 2), *([self.step(depth - 1), *rng.choice(ends)] for _ in "ab")

    def some(self, choices):
        return self.rng.sample(choices, min(len(choices), self.rng.randint(1, 2)))

    def variable(self):
        if self.names and self.rng.random() < 0.3:
            return "latest", self.rng.choice(list(self.names))
        return "key", self.rng.choice(self.keys)

    def expression(self, wanted, depth):
        """One that has the wanted type in some records, and may have another in others."""
        rng = self.rng
        if depth == 0 or (wanted != "boolean" and rng.random() < 0.25):
            return self.leaf(wanted)
        either = rng.choice(["number", "number", "text"])
        forms = [
            ("CASE", "boolean", wanted, either),
            ("coalesce", wanted, wanted),
            ("nullif", wanted, wanted),
        ]
        forms += {
            "number": [
                *((sign, "number", "number") for sign in "+-*/%"),
                *((name, "number") for name in ("abs", "sqrt", "floor", "round")),
                *(("length", "text"), ("CAST DOUBLE", either), ("TRY_CAST DOUBLE", either)),
            ],
            "text": [
                ("lower", "text"),
                ("upper", "text"),
                ("||", either, "text"),
                ("typeof", either),
                ("CAST TEXT", either),
            ],
            "boolean": [
                *((sign, either, either) for sign in ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")),
                *((word, "boolean", "boolean") for word in ("AND", "OR", "OR")),
                *(("NOT", "boolean"), ("IS NULL", either), ("IN", either, either, either)),
                *(("starts_with", "text", "text"), ("LIKE", "text", "pattern")),
            ],
        }[wanted]
        name, *types = rng.choice(forms)
        return name, *(self.expression(each, 0 if each == "pattern" else depth - 1) for each in types)

    def leaf(self, wanted):
        rng = self.rng
        common = {
            "number": [self.variable(), self.variable(), ("literal", rng.choice(_NUMBERS)), ("msg", "ts")],
            "text": [
                ("literal", rng.choice(_TEXTS)),
                ("msg", "device"),
                ("msg", "kind"),
                ("metadata", "topic"),
            ],
            "boolean": [("literal", rng.random() < 0.7), (">", self.variable(), ("literal", 0))],
            "pattern": [("literal", pattern) for pattern in ("%", "o_", "%e%", "1.%")],
        }[wanted]
        return self.variable() if wanted != "pattern" and rng.random() < 0.15 else rng.choice(common)
