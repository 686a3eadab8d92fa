"""What the tests of forgetting share."""

import json
from collections import defaultdict

from pipeline.control.owners import WindowReader
from pipeline.store.purges import TABLES


def hurry_file_removal(deployment):
    """ClickHouse keeps replaced files for a minute or more. Call this before any worker starts."""
    for table in (*TABLES, "journal"):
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
        windows[state.key_names[org][event["key_id"] - 1]].append((event["ts"], value))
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
    """By key: how many events the physical table holds, copies and expired ones included."""
    rows = deployment.rows(
        """
        SELECT key, count() AS events FROM recent_records ARRAY JOIN key_ids AS key_id
        JOIN keys ON keys.id = key_id AND keys.org = recent_records.org
        WHERE device = {device:String} GROUP BY key
        """,
        device=device,
    )
    return {row["key"]: row["events"] for row in rows}
