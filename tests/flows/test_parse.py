import json
import random

import pytest

from pipeline import flows
from pipeline.errors import Refused
from tests.flows.driver import Driver, flow_of, series
from tests.model.writing import random_flow


def refusal(source):
    with pytest.raises(Refused) as raised:
        flows.parse(source)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_a_refusal_has_the_line_the_path_and_a_suggestion():
    source = "steps:\n  - flatten\n  - if: a > 0\n    then:\n      - save_telemtry\n"
    assert (
        refusal(source)
        == "line 5, steps[1].then[0]: unknown block 'save_telemtry': did you mean save_telemetry?"
    )
    source = json.dumps({"steps": [{"set": {"b": "rond(a)"}}]}, indent="\t")
    assert refusal(source) == "line 5, steps[0].set.b: unknown function 'rond': did you mean round?"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "the flow is empty"),
        ("{}", "expected steps:"),
        ("- save_telemetry", "expected steps:"),
        ("step: []", "did you mean steps?"),
        ("steps: save_telemetry", "steps: expected a list"),
        ("steps: [\n", "line 2: not YAML or JSON"),
        ("steps: []\n---\nsteps: []", "not YAML or JSON"),
        ("steps: []\nsteps: []", "line 2: 'steps' stands twice"),
        ("steps: [{set: {a: 1, a: 2}}]", "'a' stands twice"),
        ("steps: [&a flatten, *a]", "aliases are not allowed"),
        ("steps: [{filter: !ok }]", "tags are not allowed"),
        ("steps: [\0]", "U+0000"),
        ('steps: ["\\ud800"]', "half a character"),
        ('steps: ["\\UFFFFFFFF"]', "no character"),
        ("steps: [filter]", "filter is incomplete"),
        ("steps: [{filter: }]", "the expression is empty"),
        ("steps: [{if: a}]", "if has no then"),
        ("steps: [{if: a, than: []}]", "did you mean then?"),
        ("steps: [{else: []}]", "else has no if"),
        ("steps: [{filter: a, drop: [b]}]", "its own dash"),
        ("steps: [{flatten: {separator: _}}]", "takes no settings"),
        ("steps: [{drop: a}]", "expected drop: ["),
        ("steps: [{set: {}}]", "expected 1 to 200 entries"),
        ("steps: [{set: {'': 1}}]", "is empty"),
        ('steps: [{rename: {a: "b\\n"}}]', "control character"),
        ("steps: [{if: a, then: [{latest: {p: a}}]}, {filter: latest.p}]", "put latest: {p: KEY} before it"),
        ("steps: [{latest: {previous: a}}, {filter: latest.previos}]", "did you mean previous?"),
    ],
)
def test_bad_documents(source, words):
    assert words in refusal(source)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("a +", "bad expression near '+'"),
        ("ELSE a", "bad expression"),
        ("'open", "not closed"),
        ("flow rate > 1", "double quotes"),
        ("a; b", "unexpected ';'"),
        ("ENERGY.Power > 1", 'write "ENERGY.Power"'),
        ("msg.devise = 'x'", "did you mean device?"),
        ("a + 1", "is not a boolean"),
        ("metadata.rssi > 3", "convert with CAST"),
        ("'1' + 1 > 0", "is not a number"),
        ("a > 1e999", "not a number that can be stored"),
        ("CAST(a AS DATE)", "unknown type"),
        ("round(a, 1, 2) > 0", "write round(x, digits)"),
        ("sum(a) > 0", "sees one record"),
        ("lag(a) OVER () > 0", "sees one record"),
        ("a IN (SELECT a FROM t)", "sees one record"),
        ("a IN (FROM t)", "expression"),
        ("random() < 0.5", "the same result"),
        ("now() > 0", "the same result"),
        ("current_timestamp > 0", "the same result"),
        ("read_csv('readings.csv') IS NULL", "unknown function"),
        ("repeat('x', 1e9) = a", "unknown function"),
        ("a LIKE b", "must be a fixed text"),
        ("regexp_like(a, '(')", "bad regular expression"),
        ("regexp_like(a, '(a{50}){50}')", "only single characters"),
        ("json_extract_string(a, '$..x') = 'y'", "not a plain JSON path"),
        ("(" * 13 + "a" + ")" * 13, "nested over 12 deep"),
        ("NOT " * 500 + "a", "nested over 12 deep"),
        ("- " * 500 + "a > 0", "too many signs"),
        (" OR ".join("a" * 900), "over 64 operators"),
        ("a IS " * 900 + "a", "over 64 operators"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_expressions(sql, words):
    message = refusal(flow_of("flatten", {"filter": sql}))
    assert message.startswith("line 1, steps[1].filter: ")
    assert words in message


def nested_ifs(depth):
    return [{"if": "a", "then": nested_ifs(depth - 1)}] if depth else [{"set": {"b": 1}}]


@pytest.mark.parametrize(
    ("steps_of", "limit"),
    [
        (lambda n: ["flatten"] * n, 100),
        (lambda n: [{"latest": {"p": "a"}}] * n, 24),
        (lambda n: [{"latest": {f"p{i}": f"k{i}" for i in range(n)}}], 16),
        (lambda n: [{"set": {f"k{i}": 1 for i in range(n)}}], 100),
        (lambda n: [{"drop": [f"k{i}*" for i in range(n)]}], 200),
        (lambda n: [{"set": {"a": f"least({','.join(f'k{i}' for i in range(n))})"}}], 200),
        (lambda n: [{"filter": f"a IN ({','.join(map(str, range(n)))})"}], 998),
        (lambda n: [{"keep": ["?" * n]}], 8),
        (nested_ifs, 10),
    ],
)
def test_a_flow_runs_at_each_limit_and_is_refused_past_it(steps_of, limit):
    assert Driver(flow_of(*steps_of(limit))).send(series({"a": True})) == [(None, None, None)]
    assert refusal(flow_of(*steps_of(limit + 1))).startswith("line 1")


def test_a_long_source_is_refused():
    assert "over 64 KiB" in refusal(f"steps: [] #{'x' * 65_536}")


def test_key_names_are_text_as_written():
    source = "steps: [{rename: {on: no, 007: 1.50, null: ~}}, {set: {yes: no}}, save_telemetry: ]"
    (outcome,) = Driver(source).send(series({"on": 1, "007": 2, "null": 3}))
    assert outcome.values == {"no": 1, "1.50": 2, "~": 3, "yes": 1}


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_json_may_hold_any_character(ensure_ascii):
    steps = [{"set": {"😀/": "'\x7f\x85\u2028\t😀'"}}, "save_telemetry"]
    (outcome,) = Driver(json.dumps({"steps": steps}, ensure_ascii=ensure_ascii, indent="\t")).send(series({}))
    assert outcome.values == {"😀/": "\x7f\x85\u2028\t😀"}


@pytest.mark.parametrize(
    ("steps", "can_store"),
    [
        ([], False),
        (["flatten"], False),
        (["save_attributes"], True),
        ([{"drop": ["*"]}, "save_telemetry"], False),
        ([{"keep": []}, "save_telemetry"], False),
        ([{"drop": ["*"]}, {"set": {"seen": "1"}}, "save_telemetry"], True),
        ([{"if": "a", "then": [{"drop": ["*"]}]}, "save_telemetry"], True),
        ([{"filter": "1 = 2"}, "save_telemetry"], False),
        ([{"if": "a", "then": [], "else": ["save_telemetry"]}], True),
        ([{"if": "TRUE", "then": [], "else": ["save_telemetry"]}], False),
        ([{"if": "a", "then": [{"filter": "NULL"}]}, "save_telemetry"], True),
    ],
)
def test_can_store(steps, can_store):
    assert flows.parse(flow_of(*steps)).can_store is can_store


def test_latest_keys():
    flow = flows.parse(flow_of({"latest": {"p": "a.b"}}, {"if": "x", "then": [{"latest": {"p": "c"}}]}))
    assert flow.latest_keys == {"a.b", "c"}


def test_a_mistyped_flow_is_refused_or_runs():
    rng, accepted = random.Random(0), []
    for seed in range(300):
        source = random_flow(seed % 30).source
        start = rng.randrange(len(source))
        typo = rng.choice(["", "", *"\"'(),.:-*[]{}\n\\", " END ", " NOT "])
        try:
            driver = Driver(source[:start] + typo + source[start + rng.randint(0, 3) :])
        except Refused:
            continue
        accepted += driver.send(series({"a": 1, "b": "x"}))
    assert 10 < len(accepted) < 290
