import json
import random

from pipeline.importer.packing import with_metadata
from pipeline.messages.avro import wire
from pipeline.messages.limits import MAX_MESSAGE_BYTES, MAX_RECORDS

T = 1_709_287_200_000


def test_each_device_keeps_its_order_across_chunks(read_text, small_chunks):
    dice = random.Random(1)
    rows = [(dice.choice("abc"), T + dice.randrange(100), {"n": n}) for n in range(3000)]
    result = read_text("device,ts,n\n" + "".join(f"{d},{ts},{v['n']}\n" for d, ts, v in rows), device=None)
    assert sorted(result.rows, key=lambda row: row[0]) == sorted(rows, key=lambda row: row[0])
    assert 1 < len(result.batches) < len(result.messages) < 30


def test_messages_stay_within_the_limits(read_text):
    dice = random.Random(2)
    large = [{f"k{k}": "é" * 30_000 for k in range(dice.choice([1, 2, 17]))} for _ in range(20)]
    rows = [{"v": True}] * 25_000 + large + [{"v": True}] * 10
    result = read_text("\n".join(json.dumps({"ts": T, "values": values}) for values in rows))
    assert result.values == rows
    assert max(len(message["records"]) for message in result.messages) <= MAX_RECORDS
    sizes = [len(value.as_py()) for batch in result.batches for value in wire.encode_batch(batch)]
    assert 1_000_000 < max(sizes) <= MAX_MESSAGE_BYTES


def test_metadata_is_added_to_a_message_s_own(read_text):
    (batch,) = read_text(f"device,ts,v\na,{T},1\nb,{T},1\n", device=None).batches
    marked = with_metadata(with_metadata(batch, {"a": "1", "b": "1"}), {"b": "2"})
    assert marked["metadata"].to_pylist() == [[("a", "1"), ("b", "2")]] * 2
