"""The key names of a batch, which a flow may add to, and the globs that choose among them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy
from pipeline.errors import Refused
from pipeline.flows.limits import MAX_WILDCARDS_IN_GLOB
from pipeline.flows.suggestions import shortened

_GLOB_PART = re.compile(r"\[(!?)([^\]]+)\]|.")


@dataclass(frozen=True)
class Globs:
    regex: str
    """For RE2, which never backtracks."""
    match_all: bool
    match_nothing: bool

    @classmethod
    def of(cls, patterns: Sequence[str]) -> Self:
        """A pattern also matches the key that it spells, since keys such as `Power [kW]` are common."""
        for pattern in patterns:
            if sum(map(pattern.count, "*?[")) > MAX_WILDCARDS_IN_GLOB:
                raise Refused(f"{shortened(pattern)!r} has over {MAX_WILDCARDS_IN_GLOB} wildcards: use one *")
        choices = [*map(_spelled, patterns), *(_GLOB_PART.sub(_translated, pattern) for pattern in patterns)]
        globs = cls(f"^(?:{'|'.join(dict.fromkeys(choices))})$", {"*"} in map(set, patterns), not patterns)
        try:
            globs.match(pa.array([""]))
        except pa.ArrowInvalid:
            raise Refused("the globs are too intricate: use fewer of them, or fewer wildcards") from None
        return globs

    def match(self, names: pa.Array) -> Mask:
        return as_numpy(pc.match_substring_regex(names, self.regex))


def _spelled(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _translated(part: re.Match[str]) -> str:
    negated, members = part.groups()
    if members is None:
        return {"*": ".*", "?": "."}.get(part[0]) or _spelled(part[0])
    ranges = [sorted([low, high or low]) for low, high in re.findall(r"(.)(?:-(.))?", members)]
    return f"[{'^' * len(negated)}{''.join(f'{_spelled(low)}-{_spelled(high)}' for low, high in ranges)}]"


class Keys:
    """Names are only ever added, so a code holds for every pass over the batch."""

    def __init__(self, sent: pa.Array) -> None:
        self._sent = sent
        self._added: list[str] = []
        self._matches: dict[Globs, Mask] = {}

    def __len__(self) -> int:
        return len(self._sent) + len(self._added)

    def find(self, name: str) -> int:
        """The name's code, or -1."""
        return self._codes.get(name, -1)

    def add(self, names: Iterable[str]) -> Ints:
        """The codes of these names, new or not."""
        codes = []
        for name in names:
            if name not in self._codes:
                self._codes[name] = len(self)
                self._added.append(name)
            codes.append(self._codes[name])
        return np.array(codes, np.int64)

    def name(self, code: int) -> str:
        return (
            str(self._sent[code].as_py()) if code < len(self._sent) else self._added[code - len(self._sent)]
        )

    def names(self, start: int = 0) -> pa.Array:
        added = self._added[max(0, start - len(self._sent)) :]
        return (
            pa.concat_arrays([self._sent[start:], pa.array(added, self._sent.type)])
            if added
            else self._sent[start:]
        )

    def matching(self, globs: Globs) -> Mask:
        known = self._matches.get(globs, np.zeros(0, bool))
        if len(known) < len(self):
            known = self._matches[globs] = np.concatenate([known, globs.match(self.names(len(known)))])
        return known

    @cached_property
    def _codes(self) -> dict[str, int]:
        return dict(zip(self._sent.to_pylist(), range(len(self._sent)), strict=True))
