"""Legal input that once stopped a worker. Each case leaves it waiting in Kafka for the organisation `heavy`.

A case returns how many records must be stored from then on.
"""

import json
import random
import string

from pipeline.clock import now_ms
from pipeline.control.events import AddKeys, CreateOrg, Org, SaveFlow
from pipeline.messages.limits import MAX_MESSAGE_BYTES, MAX_RECORDS, MAX_VALUE_BYTES
from tests.model.ledger import Ledger, encoded
from tests.model.traffic import message_of, record_of

ORG, DEVICE = "heavy", "heavy-device"
ONE_RECORD_BATCH = {
    "compression_type": "zstd",
    "batch_size": 10**9,
    "message_max_bytes": 10**9,
    "linger_ms": 600_000,
}


def create(deployment, *steps, org=ORG):
    deployment.control.submit(CreateOrg(Org(org)))
    if steps:
        deployment.control.submit(SaveFlow(org, "root", json.dumps({"steps": [*steps, "save_telemetry"]})))


def send(deployment, values, key=f"{ORG}/{DEVICE}", **config):
    """Without the ledger's copy of each message."""
    producer, errors = Ledger(deployment).new_producer(**{"message_max_bytes": 2 << 20} | config), []
    for value in values:
        producer.produce(deployment.topic(), value, key, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(200) == 0
    assert not any(errors)


def in_order(messages, records, values, org=ORG):
    """Encoded messages of one device, a millisecond between records."""
    start_ms = now_ms() - messages * records
    for number in range(messages):
        times = range(start_ms + number * records, start_ms + (number + 1) * records)
        yield encoded(message_of(DEVICE, [record_of(ts, values) for ts in times], org))


def long_text_from_a_flow(deployment):
    create(deployment, {"set": {"note": f"'{'x' * 8000}'"}})
    send(deployment, in_order(28, MAX_RECORDS, {"a": 1}))
    return 28 * MAX_RECORDS


def many_stored_series(deployment, devices=250, keys=100_000):
    create(deployment)
    for start in range(0, keys, 20_000):
        deployment.control.submit(AddKeys([(ORG, f"k{n}") for n in range(start, start + 20_000)]))
    # Workers would need minutes to store as many, and only the latest values bear on a restart.
    deployment.store.execute(f"""
        INSERT INTO latest_values (org, device, key, rank)
        SELECT '{ORG}', concat('d', toString(intDiv(number, {keys}))), concat('k', toString(number % {keys})),
            bitShiftLeft(toUInt64({now_ms() - 60_000}), 21)
        FROM numbers({devices * keys})
    """)
    Ledger(deployment).send(
        message_of(f"d{n}", [record_of(now_ms(), {"k0": 1})], ORG) for n in range(devices)
    )
    return devices


def one_record_batch_of_900_megabytes(deployment):
    create(deployment)
    send(deployment, in_order(900, 16, {"text": "x" * (MAX_VALUE_BYTES - 100)}), **ONE_RECORD_BATCH)
    return 900 * 16


def costly_patterns(deployment):
    create(deployment, {"set": {f"m{n}": rf"regexp_like(s, '\w{{99}}{n}')" for n in range(100)}})
    send(deployment, in_order(3, 1, {"s": "a" * 60}))
    return 3


def many_records(deployment):
    create(deployment)
    send(deployment, in_order(150, MAX_RECORDS, {"a": True}), compression_type="zstd")
    return 150 * MAX_RECORDS


def long_key_names_from_a_flow(deployment):
    create(deployment, {"set": {f"{n:0255}": "true" for n in range(100)}})
    send(deployment, in_order(3, MAX_RECORDS, {"a": 1}))
    return 3 * MAX_RECORDS


CASES = [
    long_text_from_a_flow,
    many_stored_series,
    one_record_batch_of_900_megabytes,
    costly_patterns,
    many_records,
    long_key_names_from_a_flow,
]


def generated(deployment, seed, org):
    """A flow and messages that each stand at some of the documented limits. Returns the records sent."""
    rng = random.Random(seed)
    width = rng.choice([2, 255])
    keys = [f"{a}{b}".ljust(width, "_") for a in string.ascii_letters for b in string.ascii_letters]
    keys = keys[: rng.choice([1, 16, 2000])]
    value = rng.choice([1.5, True, "", "\x01" * 500, "ş" * 30_000, dict.fromkeys(string.ascii_letters, 1)])
    first = f'"{keys[0]}"'
    blocks = [
        {"set": {f"n{n}": f"msg.ts + {n}" for n in range(100)}},
        {"set": {f"{n:0255}": "true" for n in range(20)}},
        {"set": {"note": f"'{'x' * 8000}'"}},
        {"set": {f"copy{n}": first for n in range(15)}},
        {"rename": {key: f"{n:0255}" for n, key in enumerate(keys[:100])}},
        {"latest": {f"v{n}": key for n, key in enumerate(keys[:16])}},
        "flatten",
    ]
    create(deployment, rng.choice(blocks), org=org)

    def size(count):
        return len(
            encoded(message_of(DEVICE, [record_of(now_ms(), dict.fromkeys(keys[:count], value))], org))
        )

    count = min(len(keys), MAX_MESSAGE_BYTES // size(1))
    records = min(MAX_MESSAGE_BYTES // size(count), MAX_RECORDS)
    codec = rng.choice(
        [{"compression_type": name} for name in ("none", "gzip", "snappy", "lz4")] + [ONE_RECORD_BATCH]
    )
    messages = rng.randint(2, 5)
    send(
        deployment,
        in_order(messages, records, dict.fromkeys(keys[:count], value), org),
        f"{org}/{DEVICE}",
        **codec,
    )
    return messages * records
