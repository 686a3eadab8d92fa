"""Migrates again and again. Each run is killed just after the first kind of write that none has died at yet.

It lists those kinds in the file that it is given, and ends when a run has survived.
"""

import os
import re
import signal
import sys
from pathlib import Path

from pipeline.errors import Refused
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store
from pipeline.store.format_1 import copying
from pipeline.store.migrations import migrate, require_current

# Their copies are all alike, and each death takes seconds.
_SPARED = re.compile(
    r"format_1_(credentials|\w+_values|sightings|letters|receipts|window_limits|purges|days)$"
)


def kind_of(sql):
    if insert := re.match(r"\s*INSERT INTO (\w+(?: \(\w+)?)", sql):
        source = re.search(r"'(\w+)[ \w]*' AS step|FROM (format_1_\w+)", sql)
        return f"{insert[1]} {source[1] or source[2]}" if source else insert[1]
    statement = re.search(
        r"^\s*(CREATE \w+|RENAME TABLE \w+|DROP TABLE IF EXISTS (format)?|ALTER \w+ \w+ \w+)", sql, re.M
    )
    return statement[1] if statement else sql.split()[0]


def run_and_die(deaths):
    execute, died_at = Store.execute, deaths.read_text().splitlines()

    def dying(store, sql, *parameters, **settings):
        execute(store, sql, *parameters, **settings)
        if (kind := kind_of(sql)) not in died_at and not _SPARED.search(kind):
            deaths.write_text("\n".join([*died_at, kind]))
            os.kill(os.getpid(), signal.SIGKILL)

    Store.execute = dying
    try:
        require_current(Store(Settings.load()))
    except Refused:
        migrate(Settings.load())
    else:
        sys.exit("a worker could have started on a store that was half upgraded")


if __name__ == "__main__":
    copying.PIECE_VALUES = 2500
    (deaths := Path(sys.argv[1])).touch()
    while child := os.fork():
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)
    run_and_die(deaths)
