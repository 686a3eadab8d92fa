"""What the names in an expression stand for."""

from collections.abc import Mapping

import polars as pl
from sqlglot import exp

from pipeline.errors import Refused
from pipeline.flows.expressions.cells import Origin, Slot, Type
from pipeline.flows.expressions.values import Value, number, text
from pipeline.flows.suggestions import shortened, suggest

_PREFIXES = {origin.value: origin for origin in Origin if origin is not Origin.KEY}
_MSG_FIELDS = ["device", "kind", "ts"]


class Names:
    """A slot's columns are named for its place in `slots`: `0.type`, `0.number` and `0.text`."""

    def __init__(self, latest_names: Mapping[str, str]) -> None:
        self.slots: dict[Slot, int] = {}
        self._values: dict[Slot, Value] = {}
        self._latest_names = latest_names

    def value(self, node: exp.Column | exp.Dot) -> Value:
        slot = self._slot(node)
        if slot not in self._values:
            self._values[slot] = self._new_value(slot)
        return self._values[slot]

    def _new_value(self, slot: Slot) -> Value:
        index = self.slots.setdefault(slot, len(self.slots))
        tag, digits, letters = (pl.col(f"{index}.{part}") for part in ("type", "number", "text"))
        if slot.origin is Origin.LATEST_TS or slot == (Origin.MSG, "ts"):
            return number(digits)
        if slot.origin in (Origin.MSG, Origin.METADATA):
            return text(letters, {index: 1})
        parts = {
            Type.NUMBER: digits,
            Type.BOOLEAN: pl.when(tag == int(Type.BOOLEAN)).then(letters == "true"),
            Type.TEXT: pl.when(tag == int(Type.TEXT)).then(letters),
            Type.JSON: pl.when(tag == int(Type.JSON)).then(letters),
        }
        return Value(parts, {index: 1}, tag)

    def _slot(self, node: exp.Column | exp.Dot) -> Slot:
        if isinstance(node, exp.Dot) or not all(isinstance(part, exp.Identifier) for part in node.parts):
            raise Refused(
                f"{shortened(node.sql())!r} is not a name: put double quotes round a key with dots in it"
            )
        *prefixes, name = parts = [part.name for part in node.parts]
        if not prefixes:
            return Slot(Origin.KEY, name)
        origin = _PREFIXES.get(prefixes[0].lower())
        if origin is None or len(prefixes) > 1:
            dotted = shortened(".".join(parts))
            raise Refused(
                f'unknown name {dotted}: write "{dotted}" for a key, '
                "or start with msg, metadata, latest or latest_ts"
            )
        if origin is Origin.METADATA:
            return Slot(origin, name)
        if origin is Origin.MSG:
            if name.lower() not in _MSG_FIELDS:
                raise Refused(f"msg has no field {shortened(name)!r}: {suggest(name, _MSG_FIELDS)}")
            return Slot(origin, name.lower())
        if name not in self._latest_names:
            block = f"put latest: {{{shortened(name)}: KEY}} before it"
            advice = suggest(name, self._latest_names) if self._latest_names else block
            raise Refused(f"no latest block before this one names {shortened(name)!r}: {advice}")
        return Slot(origin, self._latest_names[name])
