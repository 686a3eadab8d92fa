"""How a row names its values.

A record's keys are one text, in which each key ends with a newline. No key holds a control character. A fleet
has few such lists, so ClickHouse stores each once in a part, and works on the list and not on every row.
A tab before a key marks a value that no longer counts. Views may name only the aliases of the
`encoded_` lists, for the reason that the migration gives.
"""

PLACES = range(1, 9)
NUMBER_COLUMNS = [*(f"number_{place}" for place in PLACES), "more_numbers"]

COUNTS = "key >= ' '"
"""False for a marked key, and for the empty key of a place that the record does not fill."""


def in_columns(numbers: str) -> str:
    return ", ".join(
        [*(f"{numbers}[{place}]" for place in PLACES), f"arraySlice({numbers}, {len(PLACES) + 1})"]
    )


def keys_of(key_list: str) -> str:
    return f"arrayPopBack(splitByChar('\\n', {key_list}))"


def numbers_of(key_list: str) -> str:
    """A record's numbers as one array."""
    every = f"[{', '.join(NUMBER_COLUMNS[:-1])}] || more_numbers"
    return f"arrayResize({every}, countSubstrings({key_list}, '\\n'))"


def unmarked(key_list: str) -> str:
    return f"replaceAll({key_list}, '\\t', '')"


def marked(key_list: str, condition: str) -> str:
    """The list with a mark on each key for which the condition holds. That names the key `listed`."""
    each = f"concat(if({condition}, '\\t', ''), listed, '\\n')"
    return f"arrayStringConcat(arrayMap(listed -> {each}, {keys_of(key_list)}))"


def each_value(key_list: str, numbers: str, texts: str) -> str:
    """An ARRAY JOIN that gives `key`, `value` and `text`. The list has the numbers' keys first."""
    count = f"toInt64(countSubstrings({key_list}, '\\n'))"
    return f"""ARRAY JOIN {keys_of(key_list)} AS key,
        arrayResize({numbers}, {count}) AS value, arrayResize({texts}, -{count}) AS text"""


NUMBERS = numbers_of("number_keys")
EACH_VALUE = each_value("concat(number_keys, other_keys)", NUMBERS, "other_values")
