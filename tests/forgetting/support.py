"""What the tests of forgetting share."""

import json
from collections import defaultdict

from pipeline.control.owners import WindowReader
from pipeline.store.purges import TABLES
from pipeline.store.sql.state import WITH
from pipeline.store.sql.windows import held_events


def hurry_file_removal(deployment):
    """ClickHouse keeps replaced files for a minute or more. Call this before any worker starts."""
    for table in TABLES:
        deployment.store.execute(f"""
            ALTER TABLE {table} MODIFY SETTING old_parts_lifetime = 0, cleanup_delay_period = 1,
                max_cleanup_delay_period = 1, cleanup_delay_period_random_add = 0
        """)
        deployment.store.execute(f"DETACH TABLE {table} SYNC")  # Its cleaner is asleep on the old settings.
        deployment.store.execute(f"ATTACH TABLE {table}")


def count(deployment, source, where="1"):
    return deployment.rows(f"SELECT count() AS n FROM {source} WHERE {where}")[0]["n"]


def served(deployment, device, org="default"):
    """A device's windows as the API gets them, and from where."""
    state = deployment.control.sync()
    events, source = WindowReader(deployment.settings, deployment.store).read(state, org, device)
    windows = defaultdict(list)
    for event in events.to_pylist():
        value = json.loads(event["text"]) if event["text"] else event["value"]
        windows[event["key"]].append((event["ts"], value))
    return dict(windows), source


def viewed(deployment, device):
    windows = defaultdict(list)
    for row in deployment.rows(
        "SELECT key, toUnixTimestamp64Milli(ts) AS ms, json FROM recent WHERE device = {device:String}",
        device=device,
    ):
        windows[row["key"]].append((row["ms"], json.loads(row["json"])))
    return {key: sorted(events, key=lambda event: event[0]) for key, events in windows.items()}


def events_on_disk(deployment, device):
    """By key: how many events the database has not erased, expired ones included."""
    held = held_events("device = {device:String}")
    rows = deployment.rows(f"{WITH} SELECT key, count() AS events FROM ({held}) GROUP BY key", device=device)
    return {row["key"]: row["events"] for row in rows}
