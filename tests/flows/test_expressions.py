import itertools
import math
import random

import pytest

from pipeline.errors import Refused
from pipeline.flows.expressions.functions import FUNCTIONS
from tests.flows.driver import T0, Driver, Reading, flow_of, series, through
from tests.model.flows import identity, normal

RECORD = {
    "n": 3,
    "N": -7.5,
    "t": " Çay 1 ",
    "digits": "007",
    "yes": True,
    "big": 2**53 + 1,
    "json": {"a": [1, {"b c": "x"}]},
    "flow (l,min)": 2,
    "a.b": 4,
    "interval": 5,
    "^.*$": 6,
    "sıcaklık": 7,
}
CASES = {
    "n / 10": 0.3,
    "7 / 2": 3.5,
    "N % 2": -1.5,
    "-n * 2 + 1": -5,
    "n / 0": None,
    "1 / (1 / 0)": None,
    "sqrt(N) IS NULL": True,
    "1e308 * 10": None,
    "missing + 1": None,
    "n & 2 | 8": 10,
    '"flow (l,min)" + "a.b" + interval + "^.*$" + sıcaklık': 24,
    "big": 2**53 + 1,
    "-9007199254740993": -(2**53) - 1,
    "9007199254740992": 2.0**53,
    "big = 9007199254740993": True,
    "json": RECORD["json"],
    "digits": "007",
    "digits = 7": False,
    "yes = 1": False,
    "yes IS TRUE AND n IS NOT TRUE": True,
    "n IN (1, 'x', 3)": True,
    "n NOT IN (1, NULL)": None,
    "n NOT BETWEEN 1 AND 2": True,
    "missing IS NOT DISTINCT FROM NULL": True,
    "digits < 'a'": True,
    "n = 3 OR t > 0": True,
    "n = 4 AND t > 0": False,
    "CASE WHEN typeof(t) = 'number' THEN t * 2 ELSE t END": " Çay 1 ",
    "CASE n WHEN 1 THEN 'one' WHEN 3 THEN yes WHEN t + 1 THEN 0 END": True,
    "if(missing, 1, 'no')": "no",
    "coalesce(missing, n, t + 1)": 3,
    "ifnull(nullif(n, 3), 0)": 0,
    "typeof(yes) || typeof(big) || typeof(missing) || typeof(1) || typeof(NULL)": "booleanjsonnullnumbernull",
    "CAST(digits AS DOUBLE)": 7,
    "N::int": -7,
    "CAST('-09007199254740993' AS BIGINT)": -(2**53) - 1,
    "CAST('9007199254740992' AS BIGINT)": 2.0**53,
    "CAST(big AS DOUBLE)": 2.0**53,
    "CAST(yes AS INTEGER)": 1,
    "TRY_CAST(t AS DOUBLE)": None,
    "CAST('ON' AS BOOLEAN) AND NOT CAST(0 AS BOOLEAN)": True,
    "n || '/' || N || yes": "3/-7.5true",
    "concat(missing, n)": "3",
    "'x' || missing": None,
    "ROUND(2.5) + round(-0.125, 2)": 2.87,
    "ceil(N) + floor(N) + trunc(N) + sign(N) + abs(N)": -15.5,
    "pow(2, n) + log10(1000) + ln(exp(0))": 11,
    "degrees(atan2(1, 0))": 90,
    "cos(pi())": -1,
    "greatest(n, missing, N) - least(n, N)": 10.5,
    "upper(trim(t)) || length(t)": "ÇAY 17",
    "substr(t, 2, 3) || left(digits, 1) || right(digits, 1) || right(digits, 0)": "Çay07",
    "replace(digits, '0', '$1')": "$1$17",
    "split_part(metadata.topic, '/', 2) || split_part(digits, '/', 9)": "hall",
    "contains(t, 'ay') AND ends_with(digits, '7') AND NOT starts_with(t, '.')": True,
    "t ILIKE '_çAY%' AND t NOT LIKE '%.%' AND '5%' LIKE '_\\%'": True,
    "regexp_like(digits, '^\\d{3}$')": True,
    "regexp_extract(t, '(\\w+) (\\d)', 2)": "1",
    """json_extract_string(json, '$.a[1]["b c"]')""": "x",
    "json_extract_string(json, '$.a[0]')::double": 1,
    "msg.device || msg.kind": "dtelemetry",
    "msg.ts": T0,
    "concat(year(msg.ts), '-', month(msg.ts), '-', day(msg.ts), ' ', isodow(msg.ts))": "2026-9-21 1",
    "hour(msg.ts) * 100 + minute(msg.ts)": 1413,
    "hour(1e300)": None,
    "metadata.Topic": None,
    'metadata."x-id"': "9",
}


@pytest.mark.parametrize(("sql", "expected"), CASES.items())
def test_expression(sql, expected):
    driver = Driver(flow_of({"set": {"out": sql}}, "save_telemetry"))
    (outcome,) = driver.send([Reading(RECORD, metadata={"topic": "tele/hall/1", "x-id": "9"})])
    assert outcome.error is None
    assert identity(outcome.values.get("out")) == identity(normal(expected))


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("digits + 1", "digits is not a number"),
        ("big * 2", "big is not a number"),
        ("t > 0", "t is not a number"),
        ("n < t", "n and t are not two numbers or two texts"),
        ("NOT n", "n is not a boolean"),
        ("lower(n)", "n is not text"),
        ("CAST(t AS DOUBLE)", "t cannot be read as a number"),
        ("t::boolean", "t cannot be read as a boolean"),
    ],
)
def test_a_failure_names_its_place_and_cause_but_no_value(sql, problem):
    (outcome,) = through([{"set": {"fine": "n", "out": sql}}], RECORD)
    assert outcome == (None, None, f"line 1, steps[0].set.out: {problem}")


def test_every_mix_of_types_in_one_batch():
    samples = [1, "1", True, [1], None]
    records = [dict(zip("abcd", each, strict=True)) for each in itertools.product(samples, repeat=4)]
    outcomes = through([{"set": {"sum": "a + b + c + d"}}], *records)
    for record, outcome in zip(records, outcomes, strict=True):
        types = set(map(type, record.values()))
        assert (outcome.error is None) == (types <= {int, type(None)})
        assert (outcome.values or {}).get("sum") == (4 if types == {int} else None)


def test_arithmetic_rounds_alike_in_batches_of_any_size():
    rng = random.Random(0)
    readings = series(*({"a": rng.random(), "b": i / 2} for i in [*range(-6, 26)] * 4))
    sqls = ["a / 10", "a / b", "a % 0.3", "pow(a, b)", "pow(a, 3)", "pow(b, a)", "atan2(a, 3)", "round(a, 3)"]
    sqls += [f"{name}(a)" for name in ("exp", "ln", "log10", "sin", "tan", "acos", "radians", "degrees")]
    source = flow_of({"set": {sql: sql for sql in sqls}}, "save_telemetry")
    together, driver = Driver(source).send(readings), Driver(source)
    assert together == [driver.send([each])[0] for each in readings]
    assert [each.values["a / 10"] for each in together] == [each.values["a"] / 10 for each in readings]


def test_nesting_does_not_multiply_the_work():
    chosen = "a"
    for _ in range(10):
        chosen = f"CASE WHEN {chosen} = b THEN a ELSE b END"
    remainders = " % ".join(["a", *["1000"] * 60])
    (outcome,) = through([{"set": {"chosen": chosen, "left": remainders}}], {"a": 2, "b": 2})
    assert (outcome.values["chosen"], outcome.values["left"]) == (2, 2)


def test_a_large_expression_on_a_large_batch():
    table = " ".join(f"WHEN {i} THEN {-i}" for i in range(380))
    sent = [{"a": i % 380 if i % 999 else "x", "b": i} for i in range(20_000)]
    outcomes = through([{"set": {"a": f"CASE a {table} ELSE a + 1 END"}}], *sent)
    assert [each.values for each in outcomes] == [None if r["a"] == "x" else r | {"a": -r["a"]} for r in sent]


def test_any_call_is_refused_or_runs_on_any_value():
    rng = random.Random(0)
    values = [0, -2.5, 1e300, 2**70, True, "", 'a\0"😀', {"x": 2**70}, [1], None]
    readings = series(*({"a": a, "b": rng.choice(values)} for a in values * 2))
    arguments = ["a", "a", "b", "NULL", "TRUE", "2", "1e300", "'x'", "'$.x'", "msg.ts", "metadata.m"]
    ran = set()
    for name in FUNCTIONS:
        calls = [rng.choices(arguments, k=rng.randint(0, 3)) for _ in range(8)]
        for call in [[], ["a"], ["a", "2"], ["a", "'$.x'"], ["a", "'x'", "2"], ["a", "'x'", "''"], *calls]:
            try:
                driver = Driver(flow_of({"set": {"out": f"{name}({', '.join(call)})"}}, "save_telemetry"))
            except Refused:
                continue
            results = [(each.values or {}).get("out") for each in driver.send(readings)]
            assert all(math.isfinite(each) for each in results if type(each) is float)
            ran.add(name)
    assert ran == set(FUNCTIONS)
