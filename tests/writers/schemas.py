"""Other writers' schemas, values in them, and what fastavro resolves those to."""

import copy
import io
import json

import fastavro
import pyarrow as pa
from fastavro.schema import to_parsing_canonical_form

from pipeline.errors import NotFound
from pipeline.messages.avro import wire
from pipeline.messages.avro.decode import decode
from pipeline.messages.avro.writers import Writer

NOW = 1_800_000_000_000
MAPS = ("numbers", "booleans", "texts", "json")


def variant(message=None, record=None):
    """Version 1 with these fields' types replaced or added, and without those that are None."""
    schema = copy.deepcopy(wire.SCHEMA)
    for owner, changes in ((schema["fields"][3]["type"]["items"], record), (schema, message)):
        types = {field["name"]: field["type"] for field in owner["fields"]} | (changes or {})
        owner["fields"] = [{"name": name, "type": kind} for name, kind in types.items() if kind is not None]
    return schema


def record_type(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def map_of(values):
    return {"type": "map", "values": values}


def array_of(items):
    return {"type": "array", "items": items}


def message(device="pump", record=None, **fields):
    one = {"ts": NOW, "numbers": {"flow": 4.5}, "booleans": {}, "texts": {}, "json": {}} | (record or {})
    return {
        "org": "default",
        "device": device,
        "kind": "telemetry",
        "records": [one],
        "metadata": {},
    } | fields


def header(schema_id):
    return b"\x00" + schema_id.to_bytes(4)


def framed(schema_id, schema, datum):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, datum)
    return header(schema_id) + body.getvalue()


def decoded(values, schemas):
    """Each value as a plain message, or as the detail of its refusal."""
    writers = {schema_id: Writer([json.dumps(schema)]) for schema_id, schema in schemas.items()}

    def registered(schema_id):
        if schema_id not in writers:
            raise NotFound("unknown id")
        return writers[schema_id]

    messages, refused = decode(pa.array(values, pa.binary()), registered)
    assert messages.schema == wire.ARROW_SCHEMA
    messages.validate(full=True)
    read = [_plain(messages, row) for row in range(len(values))]
    for refusal in refused:
        assert read[refusal.message]["records"] == []
        read[refusal.message] = refusal.detail
    return read


def _plain(messages, row):
    records = [
        {"ts": record["ts"].cast(pa.int64()).as_py()} | {name: dict(record[name].as_py()) for name in MAPS}
        for record in messages["records"][row].values
    ]
    names = {name: messages[name][row].as_py() for name in ("org", "device", "kind")}
    return names | {"records": records, "metadata": dict(messages["metadata"][row].as_py())}


def bare(schema):
    """Without logical types, which fastavro would turn into Python objects."""
    return fastavro.parse_schema(json.loads(to_parsing_canonical_form(schema)))


_READER = copy.deepcopy(wire.SCHEMA)
_READER["fields"][3]["type"]["items"]["fields"][0]["type"] = "long"
_READER = fastavro.parse_schema(_READER)


def resolved(value, bare_schema):
    body = io.BytesIO(value[5:])
    read = fastavro.schemaless_reader(body, bare_schema, _READER)
    assert not body.read()
    # Avro would round these, and Tidemark keeps them as JSON.
    written = fastavro.schemaless_reader(io.BytesIO(value[5:]), bare_schema)
    for record, as_written in zip(read["records"], written["records"], strict=True):
        for key, number in as_written.get("numbers", {}).items():
            if isinstance(number, int) and abs(number) > 2**53:
                del record["numbers"][key]
                record["json"] = record["json"] | {key: str(number)}
    return read
