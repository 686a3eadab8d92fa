"""What the author of a flow may have meant."""

from collections.abc import Collection
from difflib import get_close_matches


def suggest(word: str, known: Collection[str]) -> str:
    if close := get_close_matches(word.lower(), known, n=1):
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(sorted(known))}"


def shortened(text: str) -> str:
    """A piece of a flow or a key, fit for a one-line message."""
    line = " ".join(text.split())
    return line if len(line) <= 60 else f"{line[:59]}…"
