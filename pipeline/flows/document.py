"""A flow's source as a tree that knows its places.

Every scalar is text as written, so `on`, `no` and `007` are key names like any other.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import msgspec
import yaml

from pipeline.errors import Refused
from pipeline.flows.limits import MAX_NESTED_IFS, MAX_SOURCE_BYTES
from pipeline.flows.pausing import NO_ROWS, Pausable
from pipeline.flows.suggestions import shortened, suggest

_MAX_DEPTH = 2 * MAX_NESTED_IFS + 4  # Each `if` is a mapping in a list.
_EVENTS_A_STEP = 1_000
_QUOTING = "check the indentation, and quote an expression that starts with a quote or has a comma inside { }"


@dataclass(frozen=True)
class Node:
    node: yaml.Node
    path: str

    @property
    def line(self) -> int:
        return self.node.start_mark.line + 1

    @property
    def place(self) -> str:
        return f"line {self.line}, {self.path}" if self.path else f"line {self.line}"

    @property
    def is_text(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_empty(self) -> bool:
        return self.node.value in ("", "null", "~", [])

    def refusal(self, problem: str) -> Refused:
        return Refused(f"{self.place}: {problem}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to a refusal that has none."""
        try:
            yield
        except Refused as error:
            raise self.refusal(str(error)) from None

    def text(self, expected: str) -> str:
        if not self.is_text:
            raise self.refusal(f"expected {expected}")
        try:  # JSON escapes some characters as two halves, which YAML does not join.
            return str(self.node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self.refusal("an escape stands for half a character: write the character itself") from None

    def items(self, expected: str) -> list[Self]:
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.refusal(f"expected {expected}")
        return [type(self)(item, f"{self.path}[{i}]") for i, item in enumerate(self.node.value)]

    def fields(self, expected: str, known: Collection[str] | None = None) -> dict[str, Self]:
        if not isinstance(self.node, yaml.MappingNode):
            raise self.refusal(f"expected {expected}")
        fields: dict[str, Self] = {}
        for key_node, value in self.node.value:
            key = type(self)(key_node, self.path)
            name = key.text("a name before the colon")
            if name in fields:
                raise key.refusal(f"{shortened(name)!r} stands twice: remove one")
            if known is not None and name not in known:
                raise key.refusal(f"unknown field {shortened(name)!r}: {suggest(name, known)}")
            fields[name] = type(self)(value, f"{self.path}.{shortened(name)}".removeprefix("."))
        return fields


class _Composer(yaml.composer.Composer, yaml.resolver.BaseResolver):
    """Builds the tree from events that have been read already."""

    def __init__(self, events: deque[yaml.Event]) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)
        self.get_event = events.popleft
        self.peek_event = lambda: events[0]
        self.check_event = lambda *kinds: isinstance(events[0], kinds)


def read(source: str) -> Pausable[Node]:
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise Refused(f"the flow is over {MAX_SOURCE_BYTES >> 10} KiB: split it between profiles")
    source = _as_yaml(source)
    try:
        root = _Composer((yield from _checked_events(source))).get_single_node()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Refused(f"line {line}: not YAML or JSON ({error.problem}): {_QUOTING}") from None
    except yaml.reader.ReaderError as error:
        line = source.count("\n", 0, error.position) + 1
        raise Refused(f"line {line}: remove the character U+{error.character:04X}") from None
    except (ValueError, OverflowError):
        raise Refused("an escape in the flow stands for no character: write the character itself") from None
    if root is None:
        raise Refused("line 1: the flow is empty: start with steps: [save_telemetry]")
    return Node(root, "")


def _as_yaml(source: str) -> str:
    """JSON is YAML, but for its tabs and a few characters that YAML wants escaped."""
    try:
        msgspec.json.decode(source, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError, UnicodeEncodeError):
        return source
    unsafe = "[\x7f-\x9f\u2028\u2029\ufffe\uffff]"
    return re.sub(unsafe, lambda match: f"\\u{ord(match[0]):04x}", source.replace("\t", " "))


def _checked_events(source: str) -> Pausable[deque[yaml.Event]]:
    """Refuse what makes a tree large or deep, before there is a tree."""
    depth, events = 0, deque[yaml.Event]()
    for event in yaml.parse(source, yaml.BaseLoader):
        events.append(event)
        if not len(events) % _EVENTS_A_STEP:
            yield NO_ROWS
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            problem = "YAML aliases are not allowed: write the steps out, and quote a glob that starts with *"
        elif getattr(event, "tag", None):
            problem = "YAML tags are not allowed: write NOT for !, or quote the text"
        elif depth > _MAX_DEPTH:
            problem = f"blocks are nested over {MAX_NESTED_IFS} deep: join conditions with AND"
        else:
            continue
        raise Refused(f"line {event.start_mark.line + 1 if event.start_mark else 1}: {problem}")
    yield NO_ROWS
    return events
