"""Patterns for Polars' regular expressions, which never backtrack but do unroll counted repeats."""

import re
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from pipeline.errors import Refused
from pipeline.flows.limits import MAX_PATTERN_CHARACTERS, MAX_PATTERN_REPEATS
from pipeline.flows.suggestions import shortened

_ESCAPE = re.compile(r"\\[pPx]\{\w+\}|\\.", re.DOTALL)
_REPEATED_CHARACTER = re.compile(r"(?<![)}?*+\s])\{([0-9]+,)?([0-9]+),?\}")
_UNICODE_CLASS = re.compile(r"\\(?:[wW]|[pP](?:\{\w+\}|[A-Za-z]))")


class Pattern(NamedTuple):
    text: str
    width: int
    """The most places in it that one character of a text is compared with."""
    for_ascii: str | None = None
    """It matches the same ASCII texts. `\\w{99}` takes 50 ms to compile for all of Unicode, and 1 ms so."""


def contains(text: pl.Expr, regex: str) -> pl.Expr:
    return text.str.contains(regex)


def of_like(pattern: str, *, ignore_case: bool) -> Pattern:
    _check_length(pattern)
    wildcards = {"%": ".*", "_": "."}
    parts = re.findall(r"\\.|.", pattern, re.DOTALL)
    body = "".join(wildcards.get(part) or pl.escape_regex(part[-1]) for part in parts)
    return Pattern(f"(?s{'i' * ignore_case})^{body}$", 1 + len(pattern.partition("%")[2]))


@lru_cache(4096)
def checked(regex: str) -> Pattern:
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
    narrowed = re.sub(
        rf"({_UNICODE_CLASS.pattern})|\\.",
        lambda found: f"[{found[0]}&&[:ascii:]]" if found[1] else found[0],
        regex,
        flags=re.DOTALL,
    )
    return Pattern(regex, 1 + len(plain) + sum(counts), narrowed if narrowed != regex else None)


def _check_length(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise Refused(f"the pattern is over {MAX_PATTERN_CHARACTERS} characters: shorten it")
