"""Make one of ClickHouse's tables refuse inserts, or take them slowly."""

from contextlib import contextmanager

from tests.faults.rig import soon

REFUSALS = {
    "too many parts": ("parts_to_throw_insert", 0, "Too many parts"),
    "disk full": ("min_free_disk_bytes_to_perform_insert", 2**60, "enough free space"),
}


@contextmanager
def refusing(rig, refusal, table):
    """It is entered once workers have been refused twice."""
    setting, value, complaint = REFUSALS[refusal]
    said = rig.times_said(complaint)
    rig.store.execute(f"ALTER TABLE {table} MODIFY SETTING {setting} = {value}")
    soon(lambda: rig.times_said(complaint) >= said + 2, f"workers to say {complaint!r}, and to try again")
    yield
    rig.store.execute(f"ALTER TABLE {table} RESET SETTING {setting}")


def stall(rig, table, seconds, unless_zero="incarnation + 1"):
    """Each block of an insert waits this long, unless the expression is zero in all its rows."""
    # Equal calls would be made once.
    naps = " + ".join(f"sleep(1.00{place})" for place in range(seconds))
    rig.store.execute(f"ALTER TABLE {table} ADD CONSTRAINT stall CHECK if({unless_zero} = 0, 0, {naps}) = 0")


def end_stall(rig, table):
    """An insert that is stalled already stays so."""
    rig.store.execute(f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS stall")


def is_stalled(rig, table, naps=1):
    """Whether an insert that names the table is running, and has slept so many times."""
    return rig.rows(f"""
        SELECT 1 FROM system.processes WHERE current_database = currentDatabase()
            AND match(query, '^\\\\s*INSERT INTO {table}') AND ProfileEvents['SleepFunctionCalls'] >= {naps}
    """)
