"""The key names of a batch, which a flow may add to, and the globs that choose among them."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy
from pipeline.errors import Refused
from pipeline.flows.limits import MAX_WILDCARDS_IN_GLOB
from pipeline.flows.pausing import NO_ROWS, Pausable, finished, pieces
from pipeline.flows.suggestions import shortened

_GLOB_PART = re.compile(r"\[(!?)([^\]]+)\]|.")
_MATCHING_A_STEP = 4_000_000  # Bytes of keys, times `Globs.width`.
_LOOKUP_BYTES_A_STEP, _LOOKUP_BYTES_A_KEY = 16 << 20, 16


@dataclass(frozen=True)
class Globs:
    regex: str
    """For RE2, which never backtracks."""
    match_all: bool
    match_nothing: bool
    width: int
    """The most places in the patterns that one character of a key is compared with."""

    @classmethod
    def of(cls, patterns: Sequence[str]) -> Self:
        """A pattern also matches the key that it spells, since keys such as `Power [kW]` are common."""
        for pattern in patterns:
            if sum(map(pattern.count, "*?[")) > MAX_WILDCARDS_IN_GLOB:
                raise Refused(f"{shortened(pattern)!r} has over {MAX_WILDCARDS_IN_GLOB} wildcards: use one *")
        choices = [*map(_spelled, patterns), *(_GLOB_PART.sub(_translated, pattern) for pattern in patterns)]
        regex = f"^(?:{'|'.join(dict.fromkeys(choices))})$"
        width = 1 + sum(2 + len(pattern.partition("*")[2]) for pattern in patterns)
        globs = cls(regex, {"*"} in map(set, patterns), not patterns, width)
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

    def __init__(self, sent: pa.Array, named: Collection[str]) -> None:
        """`named` are the keys that the flow spells out."""
        self.names = sent
        self._matches: dict[Globs, Mask] = {}
        codes = finished(self.add(pa.array(named, sent.type), NO_ROWS)).tolist() if named else []
        self._named = dict(zip(named, codes, strict=True))

    def __len__(self) -> int:
        return len(self.names)

    def codes(self, named: Iterable[str]) -> Ints:
        return np.array([self._named[name] for name in named], np.int64)

    def add(self, names: pa.Array, rows: Ints) -> Pausable[Ints]:
        """The codes of these distinct names, new or not."""
        codes = np.full(len(names), -1)
        for part in pieces(_sizes(self.names) + _LOOKUP_BYTES_A_KEY, _LOOKUP_BYTES_A_STEP):
            yield rows
            place = as_numpy(pc.index_in(self.names[part], names).fill_null(-1))
            codes[place[place >= 0]] = part.start + np.flatnonzero(place >= 0)
        if (new := codes < 0).any():
            codes[new] = len(self) + np.arange(new.sum())
            self.names = pa.concat_arrays([self.names, names.filter(new)])
        return codes

    def matching(self, globs: Globs, rows: Ints) -> Pausable[Mask]:
        found = [self._matches.get(globs, np.zeros(0, bool))]
        if len(unmatched := self.names[len(found[0]) :]):
            for part in pieces((_sizes(unmatched) + 1) * globs.width, _MATCHING_A_STEP):
                yield rows
                found.append(globs.match(unmatched[part]))
            self._matches[globs] = np.concatenate(found)
        return self._matches.get(globs, found[0])


def _sizes(names: pa.Array) -> Ints:
    return as_numpy(pc.binary_length(names)).astype(np.int64)
