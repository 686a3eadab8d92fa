"""A record's fingerprint: the same for the same keys, types and values, in any order.

Fingerprints are stored, so this function can never change. It is the sum, modulo 2^64, over the record's
values of `mix(xxh3(key) ^ mix(bits))`. `bits` is a number's IEEE 754 form, or else the XXH3-64 of the value,
seeded with its type. `mix` is the finaliser of SplitMix64.
"""

from itertools import repeat

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from pipeline.columns import Ints, as_numpy, encoded, offsets_of
from pipeline.messages.points import Points

_TEXT_SEED, _JSON_SEED = 1, 2


def fingerprints(records: int, keys: pa.Array, numbers: Points, texts: Points, jsons: Points) -> Ints:
    """`texts` holds the texts themselves; `jsons` holds booleans and JSON values as JSON text."""
    key_hashes = text_hashes(keys)
    total = np.zeros(records, np.uint64)
    for points, bits in (
        (numbers, number_bits(numbers.value)),
        (texts, text_hashes(texts.value, _TEXT_SEED)),
        (jsons, text_hashes(jsons.value, _JSON_SEED)),
    ):
        if len(bits):
            packed, mixed = points.packed(records), _mix(bits)
            mixed ^= packed.for_each_point(key_hashes.take(packed.layouts.key))
            filled = np.flatnonzero(packed.sizes)
            total[filled] += np.add.reduceat(_mix(mixed), offsets_of(packed.sizes)[filled])
    return total


def number_bits(numbers: pa.Array) -> NDArray[np.uint64]:
    bits: NDArray[np.uint64] = (as_numpy(numbers) + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    return bits


def text_hashes(texts: pa.Array, seed: int = 0) -> NDArray[np.uint64]:
    codes, distinct = encoded(texts)
    digests = map(xxh3_64_intdigest, as_numpy(distinct.view(pa.binary())), repeat(seed))
    return np.fromiter(digests, np.uint64, len(distinct))[codes]


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
