"""Patterns for Polars' regular expressions, which never backtrack but do unroll counted repeats."""

import re

import polars as pl

from pipeline.errors import Refused
from pipeline.flows.limits import MAX_PATTERN_CHARACTERS, MAX_PATTERN_REPEATS
from pipeline.flows.suggestions import shortened

_ESCAPE = re.compile(r"\\[pPx]\{\w+\}|\\.", re.DOTALL)
_REPEATED_CHARACTER = re.compile(r"(?<![)}?*+\s])\{([0-9]+,)?([0-9]+),?\}")


def of_like(pattern: str, *, ignore_case: bool) -> str:
    _check_length(pattern)
    wildcards = {"%": ".*", "_": "."}
    parts = re.findall(r"\\.|.", pattern, re.DOTALL)
    body = "".join(wildcards.get(part) or pl.escape_regex(part[-1]) for part in parts)
    return f"(?s{'i' * ignore_case})^{body}$"


def checked(regex: str) -> str:
    _check_length(regex)
    plain = _ESCAPE.sub("x", regex)
    counts = [int(most) for _, most in _REPEATED_CHARACTER.findall(plain)]
    if len(counts) < plain.count("{") or sum(counts) > MAX_PATTERN_REPEATS:
        raise Refused(
            f"a pattern may repeat only single characters with {{n}}, "
            f"{MAX_PATTERN_REPEATS} times in all: use + or *"
        )
    try:
        pl.Series([""]).str.contains(regex)
    except pl.exceptions.PolarsError:
        raise Refused(
            f"bad regular expression {shortened(regex)!r}: check its brackets, and use no look-around or \\1"
        ) from None
    return regex


def _check_length(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise Refused(f"the pattern is over {MAX_PATTERN_CHARACTERS} characters: shorten it")
