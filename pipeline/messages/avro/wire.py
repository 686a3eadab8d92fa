"""The wire format: `DeviceMessage` in Avro's single-object encoding."""

import io
import json
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from pipeline.resources import SCHEMAS

SCHEMA: dict[str, Any] = json.loads((SCHEMAS / "avro" / "device_message.v1.avsc").read_text())
_SCHEMA_TEXT = json.dumps(SCHEMA)
PARSED_SCHEMA = fastavro.parse_schema(SCHEMA)
ARROW_SCHEMA: pa.Schema = pyruhvro.deserialize_array([], _SCHEMA_TEXT).schema
"""A batch of messages as columns."""

MARKER = b"\xc3\x01"


def header_of(schema: dict[str, Any]) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


HEADER = header_of(SCHEMA)

RECEIPT_KEY = "tidemark.receipt"
"""A sender that wants to learn what became of its messages puts a receipt number under this metadata key."""


def encode(message: dict[str, Any]) -> bytes:
    """One message as a Kafka value."""
    value = io.BytesIO()
    value.write(HEADER)
    fastavro.schemaless_writer(value, PARSED_SCHEMA, message)
    return value.getvalue()


def encode_batch(messages: pa.RecordBatch) -> pa.BinaryArray:
    """Each row of `ARROW_SCHEMA` as a Kafka value."""
    (bodies,) = pyruhvro.serialize_record_batch(messages, _SCHEMA_TEXT, 1)
    return pc.binary_join_element_wise(HEADER, bodies, b"")
