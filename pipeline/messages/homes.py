"""A device's home partition: where Kafka's Java client would put its key."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.columns import Ints, as_numpy

_SEED, _MULTIPLIER = np.uint32(0x9747B28C), np.uint32(0x5BD1E995)


def kafka_keys(orgs: pa.Array, devices: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(orgs, devices, "/")


def homes(keys: pa.Array, partitions: int) -> Ints:
    return ((_murmur2(keys) & 0x7FFFFFFF) % partitions).astype(np.int64)


def _murmur2(keys: pa.Array) -> NDArray[np.uint32]:
    """One step a 4-byte word, for all keys at once."""
    sizes = as_numpy(pc.binary_length(keys)).astype(np.uint32)
    whole_words = sizes // 4
    width = int(whole_words.max(initial=0)) + 1
    padding = pc.binary_repeat(b"\0", 4 * width - sizes.astype(np.int64))
    padded = pc.binary_join_element_wise(keys.cast(pa.binary()), padding, b"")
    words = np.frombuffer(padded.buffers()[2], "<u4", len(keys) * width).reshape(-1, width)

    digest = _SEED ^ sizes
    for place in range(width - 1):
        word = words[:, place] * _MULTIPLIER
        word = (word ^ (word >> 24)) * _MULTIPLIER
        digest = np.where(place < whole_words, (digest * _MULTIPLIER) ^ word, digest)
    tail = words[np.arange(len(keys)), whole_words]
    digest = np.where(sizes % 4 > 0, (digest ^ tail) * _MULTIPLIER, digest)
    digest = (digest ^ (digest >> 13)) * _MULTIPLIER
    return np.asarray(digest ^ (digest >> 15), np.uint32)
