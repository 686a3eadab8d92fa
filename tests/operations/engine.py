"""ClickHouse with a configuration of a test's own: users with grants, or an in-memory Keeper.

chDB reads its configuration once in a process, so each use is a process.
"""

import json
import os
import subprocess
import sys


def run_statements(folder, config, statements):
    """On the data in `folder`. Gives each statement's rows, or the text of its error."""
    (folder / "test-config.xml").write_text(f"<clickhouse><timezone>UTC</timezone>{config}</clickhouse>")
    done = subprocess.run(
        [sys.executable, "-P", __file__],
        cwd=folder,
        input=json.dumps(statements),
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _answer(connection, statement):
    try:
        lines = connection.query(statement, "JSONEachRow").bytes().splitlines()
        return [json.loads(line.decode(errors="replace")) for line in lines]
    except RuntimeError as error:
        return str(error)


if __name__ == "__main__":
    from chdb import _chdb

    engine = _chdb.connect("data?config-file=test-config.xml")
    print(json.dumps([_answer(engine, statement) for statement in json.load(sys.stdin)]), flush=True)
    os._exit(0)  # A read-only replica would keep trying to start.
