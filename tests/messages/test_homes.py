import random

import pyarrow as pa
import pytest
from aiokafka.partitioner import murmur2

from pipeline.messages.homes import homes


@pytest.mark.parametrize("partitions", [1, 7, 64])
def test_homes_are_where_kafkas_java_client_puts_the_key(partitions):
    chance = random.Random(partitions)
    keys = ["", *("".join(chance.choices("abc/-ı0€𝄞", k=chance.randrange(80))) for _ in range(2000))]
    expected = [(murmur2(key.encode()) & 0x7FFFFFFF) % partitions for key in keys]
    assert homes(pa.array(keys), partitions).tolist() == expected
    assert homes(pa.array(keys)[5:9], partitions).tolist() == expected[5:9]
    assert homes(pa.array(keys)[:0], partitions).tolist() == []
