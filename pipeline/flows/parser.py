"""Check a flow and compile it. All that can be known without a record is refused here."""

from collections.abc import Mapping

import pyarrow as pa

from pipeline.flows import blocks, document, limits
from pipeline.flows.blocks import Block, Steps
from pipeline.flows.document import Node
from pipeline.flows.expressions import Compiler, Program, Slot, syntax
from pipeline.flows.flow import Flow
from pipeline.flows.keys import Globs
from pipeline.flows.pausing import NO_ROWS, Pausable, finished
from pipeline.flows.reachability import reachability
from pipeline.flows.suggestions import shortened, suggest
from pipeline.messages.checks import name_faults

_BARE = {
    "save_telemetry": blocks.SaveTelemetry,
    "save_attributes": blocks.SaveAttributes,
    "flatten": blocks.Flatten,
}
_EXAMPLES = {
    "filter": "filter: temperature > 0",
    "if": "if: temperature > 0, with then: [save_telemetry]",
    "set": "set: {kw: watts / 1000}",
    "rename": "rename: {old: new}",
    "keep": 'keep: [temperature, "power_*"]',
    "drop": 'drop: ["debug_*"]',
    "latest": "latest: {previous: temperature}",
}


def parse(source: str) -> Flow:
    """Read YAML or JSON. Raises `Refused` with the place of the first fault and a way to mend it."""
    return finished(parsing(source))


def parsing(source: str) -> Pausable[Flow]:
    """`parse`, in short steps."""
    yield NO_ROWS
    root = yield from document.read(source)
    fields = root.fields("steps: and a list of blocks", known=["steps"])
    if not fields:
        raise root.refusal("expected steps: and a list of blocks")
    parser = _Parser()
    steps = yield from parser.steps(fields["steps"], {})
    return Flow(steps, reachability(steps).saves, frozenset(parser.latest_keys), frozenset(parser.reads))


class _Parser:
    def __init__(self) -> None:
        self.latest_keys: set[str] = set()
        self.reads: list[Slot] = []
        self._blocks = self._expressions = self._tokens = 0

    def steps(self, node: Node, outer_names: Mapping[str, str]) -> Pausable[Steps]:
        names = dict(outer_names)  # A `latest` name lasts to the end of its list.
        steps: Steps = ()
        for item in node.items("a list of blocks, such as [save_telemetry]"):
            yield NO_ROWS
            steps += ((yield from self._block(item, names)),)
        return steps

    def _block(self, node: Node, names: dict[str, str]) -> Pausable[Block]:
        self._blocks += 1
        self._check_size(node)
        name, fields = _name_and_fields(node)
        if name in _BARE:
            return _BARE[name](name, node.path, node.line)
        head, argument, example = (name, node.path, node.line), fields[name], _EXAMPLES[name]
        match name:
            case "filter" | "if":
                condition = yield from self._program([argument], names, condition=True)
                verdicts = yield from condition.verdicts()
                if name == "filter":
                    return blocks.Filter(*head, condition, verdicts)
                then = (yield from self.steps(fields["then"], names)) if "then" in fields else ()
                otherwise = (yield from self.steps(fields["else"], names)) if "else" in fields else ()
                return blocks.If(*head, condition, verdicts, then, otherwise)
            case "set":
                entries = _entries(argument, example)
                keys = tuple(_key(key, value) for key, value in entries.items())
                program = yield from self._program(list(entries.values()), names, condition=False)
                return blocks.Set(*head, keys, program)
            case "rename":
                renamed = _entries(argument, example).items()
                return blocks.Rename(
                    *head, {_key(old, new): _key(new.text(example), new) for old, new in renamed}
                )
            case "latest":
                named = {
                    alias: _key(key.text(example), key) for alias, key in _entries(argument, example).items()
                }
                names |= named
                self.latest_keys.update(named.values())
                self._check_size(argument)
                return blocks.ReadLatest(*head, named)
            case _:
                return blocks.Select(*head, _globs(argument, example), keep=name == "keep")

    def _program(self, nodes: list[Node], names: Mapping[str, str], *, condition: bool) -> Pausable[Program]:
        compiler = Compiler(names)
        for node in nodes:
            sql = node.text("an SQL expression")
            with node.blamed():
                tokens = syntax.tokens(sql)
            self._expressions += 1
            self._tokens += len(tokens)
            self._check_size(node)
            with node.blamed():
                yield from compiler.add(syntax.tree(tokens, sql), node.place, condition=condition)
        yield NO_ROWS
        program = compiler.program()
        self.reads += program.slots
        self._check_size(nodes[-1])
        return program

    def _check_size(self, node: Node) -> None:
        tokens, reads = "words and signs in its expressions", "names read"
        sizes = [
            (self._blocks, limits.MAX_BLOCKS, "blocks"),
            (self._expressions, limits.MAX_EXPRESSIONS, "expressions"),
            (self._tokens, limits.MAX_TOKENS, tokens),
            (len(self.reads), limits.MAX_READS, reads),
        ]
        if self.latest_keys:
            sizes += [
                (len(self.latest_keys), limits.MAX_LATEST_KEYS, "latest keys"),
                (self._blocks, limits.MAX_BLOCKS_WITH_LATEST, "blocks beside latest"),
                (self._tokens, limits.MAX_TOKENS_WITH_LATEST, f"{tokens} beside latest"),
                (len(self.reads), limits.MAX_READS_WITH_LATEST, f"{reads} beside latest"),
            ]
        for size, limit, what in sizes:
            if size > limit:
                raise node.refusal(f"the flow has over {limit:,} {what}: split it between profiles")


def _name_and_fields(node: Node) -> tuple[str, dict[str, Node]]:
    fields = {} if node.is_text else node.fields("a block, such as save_telemetry")
    words = [node.text("a block")] if node.is_text else list(fields)
    name = "if" if "if" in words else next(iter(words), "")
    if name in ("then", "else"):
        raise node.refusal(f"{name} has no if: put it under one, with no dash before it")
    if name not in _BARE and name not in _EXAMPLES:
        raise node.refusal(f"unknown block {shortened(name)!r}: {suggest(name, [*_BARE, *_EXAMPLES])}")
    if name in _EXAMPLES and not fields:
        raise node.refusal(f"{name} is incomplete: write it like {_EXAMPLES[name]}")
    if name == "if":
        if len(node.fields("a block", known=["if", "then", "else"])) == 1:
            raise node.refusal("if has no then: add one, or use filter")
    elif len(fields) > 1:
        raise node.refusal(f"{shortened(words[1])!r} shares a step with {name}: give each block its own dash")
    elif name in _BARE and fields and not fields[name].is_empty:
        raise node.refusal(f"{name} takes no settings: write it alone")
    return name, fields


def _entries(node: Node, example: str) -> dict[str, Node]:
    entries = node.fields(example)
    if not 0 < len(entries) <= limits.MAX_ENTRIES:
        raise node.refusal(f"expected 1 to {limits.MAX_ENTRIES} entries, like {example}")
    return entries


def _globs(node: Node, example: str) -> Globs:
    items = node.items(example)
    if len(items) > limits.MAX_ENTRIES:
        raise node.refusal(f"the list has over {limits.MAX_ENTRIES} entries: match several keys with *")
    patterns = [_key(item.text(example), item) for item in items]
    with node.blamed():
        return Globs.of(patterns)


def _key(name: str, node: Node) -> str:
    for faulty, _, detail in name_faults(pa.array([name])):
        if faulty[0]:
            raise node.refusal(f"the key {shortened(name)!r} {detail}: choose another name")
    return name
