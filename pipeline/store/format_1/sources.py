"""SQL that reads format 1's rows in the words of format 2."""

from pipeline.store.format_1.tables import ASIDE
from pipeline.store.sql.deletions import NEVER_DELETED

WITH_KEYS = """WITH (
    SELECT (groupArray(sipHash64(toString(org), toUInt32(number))), groupArray(name))
    FROM control_records FINAL WHERE kind = 'key'
) AS key_names"""
"""Begins a query that uses `key_name`."""


def of_devices(table: str, where: str = "1", *, final: bool = False) -> str:
    """Deleted devices are left behind, which does the work of any purge that was under way."""
    return f"""(
        SELECT *, life AS incarnation FROM {ASIDE}{table} {"FINAL" if final else ""}
        WHERE {where} AND {NEVER_DELETED}
    )"""


def key_name(key_id: str = "key_id") -> str:
    return f"transform(sipHash64(org, {key_id}), key_names.1, key_names.2, '')"


def key_names(key_ids: str) -> str:
    return f"arrayMap(id -> {key_name('id')}, {key_ids})"


def key_list(names: str) -> str:
    """As `sql.key_lists` describes it."""
    return f"arrayStringConcat(arrayMap(name -> concat(name, '\\n'), {names}))"
