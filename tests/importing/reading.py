"""Make and read small files, and give the result in plain Python."""

import io
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import fastavro

from pipeline.importer.options import Options
from pipeline.importer.reader import read_file
from pipeline.store.levels import Retention


def ms(moment):
    """Epoch milliseconds of an ISO time in UTC."""
    return round(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() * 1000)


def avro(schema, records, codec="null"):
    fastavro.writer(file := io.BytesIO(), schema, records, codec, sync_interval=500)
    return file.getvalue()


def read(path, retention_days=None, **options):
    with read_file(path, Options(**options), retention=Retention(retention_days)) as reading:
        batches = list(reading.messages)
        refused = list(reading.refused())
    for batch in batches:
        batch.validate(full=True)
    messages = [message for batch in batches for message in batch.to_pylist()]
    rows = [
        (message["device"], ms(record["ts"].isoformat()), _values(record))
        for message in messages
        for record in message["records"]
    ]
    return SimpleNamespace(
        facts=reading,
        batches=batches,
        messages=messages,
        rows=rows,
        times=[ts for _, ts, _ in rows],
        values=[values for _, _, values in rows],
        refused={row.line: row.detail for row in refused},
        reasons={row.line: row.reason for row in refused},
        notes=" ".join(reading.notes),
    )


def _values(record):
    parsed = {key: json.loads(text) for key, text in record["json"]}
    return dict(record["numbers"] + record["booleans"] + record["texts"]) | parsed
