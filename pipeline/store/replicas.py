"""Replicated tables.

Exactly-once reads back what it wrote, and waits for writes that only their own server lists. So all of
Tidemark's processes use one replica, named in the settings. The others take over, or serve analysts.
"""

import re

from clickhouse_connect.driver.binding import quote_identifier

from pipeline.errors import Refused
from pipeline.store.clickhouse import Store

_ENGINE = re.compile(r"ENGINE = (\w*MergeTree)(?:\((\w+)\))?")
# The path names the format, so that a table can be made beside the one of the same name that it replaces.
_KEEPER_PLACE = "'/clickhouse/tidemark/{database}/2/{table}', '{replica}'"
# A compaction may rightly write a block again, and since 26.2 `insert_deduplicate = 0` is ignored.
_NO_DEDUPLICATION = "replicated_deduplication_window = 0"


def replicated(statement: str) -> str:
    """A migration's statement, with any table that it creates made a replicated one."""
    if not (engine := _ENGINE.search(statement)):
        return statement
    arguments = ", ".join(filter(None, (_KEEPER_PLACE, engine[2])))
    clauses, _, settings = statement[engine.end() :].partition("SETTINGS")
    return (
        f"{statement[: engine.start()]}ENGINE = Replicated{engine[1]}({arguments}){clauses.rstrip()}\n"
        f"SETTINGS {', '.join(filter(None, (settings.strip(), _NO_DEDUPLICATION)))}"
    )


def require_right_server(store: Store) -> None:
    """Raises `Refused` unless the server, and any tables that it has, agree with the replica setting."""
    if store.replica:
        macros = store.rows("SELECT substitution AS name FROM system.macros WHERE macro = 'replica'")
        if not macros or macros[0]["name"] != store.replica:
            found = f"is replica {macros[0]['name']!r}" if macros else "has no `replica` macro"
            raise Refused(f"TIDEMARK_CLICKHOUSE_REPLICA is {store.replica!r}, and the server {found}")
    for table in store.rows(
        # At every step of an upgrade, a store has one of these.
        "SELECT engine FROM system.tables "
        "WHERE database = {database:String} AND name IN ('control_records', 'credentials')",
        {"database": store.database},
    ):
        if table["engine"].startswith("Replicated") != bool(store.replica):
            advice = "are not replicated: unset" if store.replica else "are replicated: set"
            raise Refused(f"the tables of {store.database} {advice} TIDEMARK_CLICKHOUSE_REPLICA")


def catch_up(store: Store) -> None:
    """Return once this replica has all that was written through any other."""
    if not store.replica:
        return
    require_right_server(store)
    for row in store.rows("SELECT table FROM system.replicas WHERE database = currentDatabase()"):
        store.execute(f"SYSTEM SYNC REPLICA {quote_identifier(row['table'])} LIGHTWEIGHT")
