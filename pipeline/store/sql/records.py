"""Stored records, and the numbers in them that still count."""

from collections.abc import Sequence

from pipeline.store.sql.key_lists import COUNTS, NUMBERS, PLACES, keys_of, numbers_of, unmarked
from pipeline.store.sql.state import COMMITTED, DEVICE, UNMOVED

IN_HEAD = f"kind = 'reading' AND age != 'expired' AND {UNMOVED}"


def _mixed(hashes: str) -> str:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        hashes = f"arrayMap(bits -> bitXor(bits, bitShiftRight(bits, {shift})) * {factor}, {hashes})"
    return hashes


def hash_of_numbers(key_list: str) -> str:
    """What the stored numbers would add to a fingerprint, as `messages.fingerprint` defines it.

    Raw rows keep only the rest of theirs, which takes next to no room unless a flow has changed the numbers.
    """
    bits = _mixed(f"arrayMap(number -> reinterpretAsUInt64(number + 0.), {numbers_of(key_list)})")
    keyed = f"arrayMap((name, bits) -> bitXor(xxh3(name), bits), {keys_of(unmarked(key_list))}, {bits})"
    return f"arraySum({_mixed(keyed)})"


_IN_HEAD = {"dense": "false", "summarised": "false"}
_IN_RAW = {"fingerprint": f"fingerprint_rest + {hash_of_numbers('number_keys')}"}


def records(columns: Sequence[str], where: str = "1", *, in_raw: str = "1") -> str:
    """Each record once. `columns` may be expressions."""

    def selected(worked_out: dict[str, str]) -> str:
        return ", ".join(f"{worked_out[name]} AS {name}" if name in worked_out else name for name in columns)

    return f"""
        SELECT {selected(_IN_HEAD)} FROM head WHERE {IN_HEAD} AND {where}
        UNION ALL
        SELECT {selected(_IN_RAW)} FROM raw_records WHERE {COMMITTED} AND {where} AND {in_raw}
    """


def replaced(where: str = "1", columns: str = f"{DEVICE}, ts, revision, key_1") -> str:
    """The numbers that a correction has replaced, and whose keys no compaction has marked yet."""
    return f"SELECT {columns} FROM head WHERE kind = 'replaced' AND {UNMOVED} AND {where}"


def numbers(where: str = "1", *, in_raw: str = "1", by_place: bool) -> str:
    """`DEVICE`, `ts`, `age`, `key` and `value` of each series' one number at each timestamp.

    `by_place` reads each number column apart. That takes longer to plan, but a filter on `key` then skips the
    other keys' columns, which is what a question about a whole fleet needs.
    """
    common, more_keys = (
        [DEVICE, "ts", "revision", "age"],
        f"arraySlice({keys_of('number_keys')}, {len(PLACES) + 1})",
    )
    counts = f"({DEVICE}, ts, revision, key) NOT IN ({replaced(where)})"
    if by_place:
        places = [[f"key_{at} AS key", f"number_{at} AS value"] for at in PLACES]
        branches = [records(common + place, where, in_raw=in_raw) for place in places]
        where += f" AND key_{len(PLACES) + 1} != ''"
        arrays = [f"{more_keys} AS keys", "more_numbers AS numbers"]
        counts = f"(({replaced(columns='count()')}) = 0 OR {counts})"
    else:
        branches, arrays = [], [f"{keys_of('number_keys')} AS keys", f"{NUMBERS} AS numbers"]
    branches.append(f"""
        SELECT {", ".join(common)}, key, value
        FROM ({records(common + arrays, where, in_raw=in_raw)}) ARRAY JOIN keys AS key, numbers AS value
    """)
    every = " UNION ALL ".join(branches)
    return f"SELECT {DEVICE}, ts, age, key, value FROM ({every}) WHERE {COUNTS} AND {counts}"
