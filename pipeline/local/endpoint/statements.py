"""Just enough SQL lexing to find where a statement's data begins, and where its output clause belongs.

chDB takes no stream in and gives no true stream out. It does honour `FROM INFILE`, `file()` and
`INTO OUTFILE`, so the endpoint writes those in and passes data through files and pipes.
"""

import re
from collections.abc import Container, Iterator
from itertools import pairwise
from typing import NamedTuple

_TOKEN = re.compile(
    rb"""
      (?P<comment> (?:--|//|\#[ !]) [^\n]* | /\* .*? (?:\*/|\Z) )
    | '(?:[^'\\]++|\\.)*+'? | "(?:[^"\\]++|\\.)*+"? | `(?:[^`\\]++|\\.)*+`?
    | \$(?P<tag>\w*)\$ .*? (?:\$(?P=tag)\$|\Z)
    | [\w$]+ | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_BEFORE_DATA = re.compile(rb"[ \t\f]*\r?\n?")
_AFTER_TARGET = {b"SETTINGS", b"SELECT", b"WITH", b"FORMAT", b"VALUES"}


class Token(NamedTuple):
    text: bytes
    """In capitals."""
    start: int
    end: int
    nested: bool


class Insert(NamedTuple):
    """An INSERT that reads data, as its text on either side of the place for a file's path."""

    before_path: bytes
    after_path: bytes
    data_start: int

    def reading(self, path: str) -> bytes:
        return self.before_path + quote(path).encode() + self.after_path


def first_word(sql: bytes) -> bytes:
    return next((token.text for token in _tokens(sql)), b"")


def names_output_file(sql: bytes) -> bool:
    return (b"INTO", b"OUTFILE") in pairwise(token.text for token in _tokens(sql))


def find_insert(text: bytes, formats: Container[bytes]) -> Insert | None:
    """The INSERT that `text` starts with, if data in a named format follows it."""
    if first_word(text) != b"INSERT":
        return None
    target_end, selects, before = 0, False, b""
    input_call: slice | None = None
    for token, following in pairwise(_tokens(text)):
        if before in (b"FROM", b"JOIN", b",") and (token.text, following.text) == (b"INPUT", b"("):
            input_call = slice(token.start, following.end)
        is_keyword = not token.nested and before not in (b".", b"INTO", b"TABLE", b"FUNCTION", b"AS")
        before = token.text
        if not is_keyword or token.text not in _AFTER_TARGET:
            continue
        target_end = target_end or token.start
        selects |= token.text == b"SELECT"
        if token.text == b"VALUES" and not selects:
            return None
        if token.text == b"FORMAT" and following.text in formats:
            gap = _BEFORE_DATA.match(text, following.end)
            assert gap
            if input_call:
                # With `FROM INFILE` and `input()`, chDB often reports success for unreadable data.
                arguments = b", '%s', %s" % (following.text, text[input_call.stop : token.start])
                return Insert(text[: input_call.start] + b"file(", arguments, gap.end())
            if selects:
                return None
            return Insert(
                text[:target_end] + b" FROM INFILE ", b" " + text[target_end : following.end], gap.end()
            )
    return None


def writing_to(sql: bytes, path: str, marker: str, formats: Container[bytes]) -> bytes:
    """The query with its result sent to `path`, and `marker` in a comment."""
    tokens = [token for token in _tokens(sql) if token.text != b";"]
    if len(tokens) > 1 and tokens[-2].text == b"FORMAT" and tokens[-1].text not in formats:
        return sql  # Left as it is, for the engine to name the unknown format.
    place = tokens[-1].end
    for token, following in pairwise(tokens):
        if token.text == b"FORMAT" and not token.nested and following.text in formats:
            place = token.start
    return sql[:place] + f" INTO OUTFILE {quote(path)} APPEND /* {marker} */ ".encode() + sql[place:]


def quote(text: str, mark: str = "'") -> str:
    """A string literal, or with a backtick as `mark` an identifier."""
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def _tokens(sql: bytes) -> Iterator[Token]:
    depth = 0
    for found in _TOKEN.finditer(sql):
        if found["comment"] is None:
            text = found[0].upper()
            depth += (text in (b"(", b"[", b"{")) - (text in (b")", b"]", b"}"))
            yield Token(text, found.start(), found.end(), depth > 0)
