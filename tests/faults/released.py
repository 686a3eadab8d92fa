"""Release 0.1.0, which wrote format 1: its own code, from the repository's history."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from tests.model import checks
from tests.model.ledger import Ledger
from tests.model.store import Arrival, Model
from tests.support.deployment import Deployment

COMMIT = "6b892e4"


def check_out(folder):
    archive = subprocess.check_output(
        ["git", "archive", COMMIT, "pipeline", "schemas"], cwd=Path(__file__).parents[2]
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "uplot.py").touch()  # Its API looks for this package, which only its console needs.
    return folder


class OldDeployment(Deployment):
    """Its commands and processes are the old release's for as long as `old` is true."""

    def __init__(self, source, *servers_and_folder, **settings):
        self.source, self.old = source, True
        with patch("tests.support.deployment.set_up"):
            super().__init__(*servers_and_folder, **settings)
        migrated = self.run("migrate")
        assert "Applied 0007_recent" in migrated.stdout, migrated.stderr

    @property
    def forks(self):
        return not self.old

    def environment(self, **settings):
        return super().environment(**settings) | (self._old_code() if self.old else {})

    def run_old(self, *arguments, **settings):
        environment = self.environment(**settings) | self._old_code()
        command = [sys.executable, "-m", "pipeline", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    def drained(self, ends=None):
        if not self.old:
            return super().drained(ends)
        rows = self.rows("SELECT partition, JSONExtractUInt(note, 'offset') AS offset FROM checkpoints FINAL")
        return {row["partition"]: row["offset"] for row in rows} == self.end_offsets()

    def _old_code(self):
        # Without a safe path, `python -m` would find the working directory's package first.
        return {"PYTHONPATH": str(self.source), "PYTHONSAFEPATH": "1"}


class OldLedger(Ledger):
    """For a store that begins in format 1. Its organisations are made elsewhere, and given as the model's."""

    def __init__(self, deployment, orgs):
        super().__init__(deployment)
        self.orgs |= orgs
        self.deleted = set()
        self._judge = Model({name: type(org)(org.retention_days) for name, org in self.orgs.items()})

    def model(self):
        model = super().model()
        for org, device in self.deleted:
            del model.orgs[org].devices[device]
        return model

    def agreed(self, messages, now_ms):
        """Without records that format 1 stored and the model drops, and corrections of old records."""
        return [
            each if isinstance(each, bytes) else each | {"records": list(self._agreed(each, now_ms))}
            for each in messages
        ]

    def _agreed(self, message, now_ms):
        judge, org = self._judge, self._judge.orgs.get(message["org"])
        for record in message["records"]:
            ts, held_already = record["ts"], judge.outcomes["held already"]
            if org and not org.keeps(ts, now_ms, org.raw_days) and not checks.record_fault(record, now_ms):
                there = {sent for at, sent in org.devices[message["device"]].stored if at == ts}
                if there - {checks.sent_values(record)}:
                    continue
            judge.take(message | {"records": [record]}, Arrival(now_ms, 0, 0))
            if judge.outcomes["held already"] == held_already:
                yield record
