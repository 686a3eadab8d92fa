import numpy as np
import pyarrow as pa
import pytest

from pipeline.messages.avro import wire
from pipeline.messages.avro.decode import decode
from pipeline.messages.validate import validate

NOW = 1_800_000_000_000
GOOD = {"ts": NOW, "numbers": {"a": 1}}


def checked(*records, device="d"):
    message = {"org": "o", "device": device, "kind": "telemetry", "records": list(records)}
    return validate(decode(pa.array([wire.encode(message)]))[0], np.array([NOW]))


def nested(depth):
    return "[" * depth + "]" * depth


def keys(count):
    return {f"k{number}": 1 for number in range(count)}


LIMITS = {
    "future": ({"ts": NOW + 900_000}, {"ts": NOW + 900_001}, "future_timestamp", "15 minutes"),
    "1973": ({"ts": 94_694_400_000}, {"ts": 94_694_399_999}, "timestamp_too_small", "seconds"),
    "keys": ({"numbers": keys(2000)}, {"numbers": keys(2000), "texts": {"x": ""}}, "too_large", "2,000 keys"),
    "key bytes": ({"numbers": {"ı" * 127 + "a": 1}}, {"numbers": {"ı" * 128: 1}}, "too_large", "255 bytes"),
    "empty key": ({"numbers": {" ": 1}}, {"numbers": {"": 1}}, "invalid", "is empty"),
    "control": ({"numbers": {"flow (l,min)": 1}}, {"booleans": {"a\x85": True}}, "invalid", "control"),
    "text": ({"texts": {"t": "x" * 65536}}, {"texts": {"t": "x" * 65537}}, "too_large", "key 't'"),
    "nesting": ({"json": {"j": nested(32)}}, {"json": {"j": nested(33)}}, "too_large", "nested"),
    "deep nesting": (
        {"json": {"j": f'"{nested(99)}"'}},
        {"json": {"j": nested(30_000)}},
        "too_large",
        "nested",
    ),
    "JSON": ({"json": {"j": ' {"a": 1} '}}, {"json": {"j": "{'a': 1}"}}, "invalid", "not valid JSON"),
    "twice": ({"texts": {"b": ""}}, {"texts": {"a": ""}}, "invalid", "key 'a' stands twice"),
}


@pytest.mark.parametrize(("within", "past", "reason", "cause"), LIMITS.values(), ids=LIMITS)
def test_a_record_past_a_limit_is_refused_alone(within, past, reason, cause):
    result = checked(GOOD | within, GOOD | past, GOOD)
    assert result.records.index.tolist() == [0, 2]
    (refusal,) = result.refused
    assert (refusal.record, refusal.reason) == (1, reason)
    assert cause in refusal.detail


@pytest.mark.parametrize(
    ("device", "reason"), [("", "invalid"), ("a\nb", "invalid"), ("x" * 256, "too_large")]
)
def test_a_bad_device_id_refuses_the_message(device, reason):
    result = checked(GOOD, device=device)
    assert (len(result.records), [(each.record, each.reason) for each in result.refused]) == (
        0,
        [(-1, reason)],
    )


def test_ten_thousand_records_fit_a_message():
    assert len(checked(*[GOOD] * 10_000).records) == 10_000
    assert [refusal.reason for refusal in checked(*[GOOD] * 10_001).refused] == ["too_large"]


def test_what_is_no_value_is_skipped_and_counted():
    numbers = {"nan": float("nan"), "inf": float("-inf"), "a": 1}
    result = checked(
        {"ts": NOW, "numbers": numbers, "json": {"null": "null", "n": "2.5", "big": str(2**53 + 1)}}
    )
    records = result.records
    assert result.skipped.sum() == 3
    assert records.numbers.value.to_pylist() == [1, 2.5]
    assert records.others.value.to_pylist() == [str(2**53 + 1)]


def test_json_integers_join_the_other_numbers():
    assert checked(GOOD | {"json": {"b": "2"}}).records.numbers.value.to_pylist() == [1, 2]


def test_keys_that_spell_the_same_text_stay_apart():
    sent = [{"ab": 1, "c": 2}, {"a": 3, "bc": 4}, {"abc": 5}, {}, {"c": 6, "ab": 7}, {"ab": 8, "c": 9}]
    records = checked(*({"ts": NOW, "numbers": numbers} for numbers in sent)).records
    numbers, read = records.numbers, [{} for _ in sent]
    names = records.keys.take(numbers.key).to_pylist()
    for record, name, value in zip(numbers.record, names, numbers.value.to_pylist(), strict=True):
        read[record][name] = value
    assert read == sent


def test_each_record_is_refused_for_its_own_key():
    numbers = {"ts": NOW, "numbers": {"a": 1, "b": 2}}
    result = checked(*(numbers | {"texts": {key: ""}} for key in ["b", "c", "a", "b", "c"]))
    assert result.records.index.tolist() == [1, 4]
    assert [(each.record, each.detail[:7]) for each in result.refused] == [
        (0, "key 'b'"),
        (2, "key 'a'"),
        (3, "key 'b'"),
    ]


@pytest.mark.parametrize(
    ("name", "value"), [("numbers", 1), ("booleans", True), ("texts", ""), ("json", "1")]
)
def test_a_batch_whose_only_key_is_empty_is_refused(name, value):
    (refusal,) = checked({"ts": NOW, name: {"": value}}).refused
    assert refusal.detail == "key '' is empty"
