"""Released versions of the message schema never change, and today's worker reads them all."""

import io
import json

import fastavro
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form

from pipeline.errors import Refused
from pipeline.messages.avro import wire
from pipeline.messages.avro.writers import RELEASED, Writer
from pipeline.resources import SCHEMAS
from tests.writers.schemas import decoded, variant

FOLDER = SCHEMAS / "avro"
FINGERPRINTS = {"device_message.v1": "806dfcc096d89f68"}
EXAMPLES = sorted(FOLDER.glob("examples/*/*.json"))


def schema_of(version):
    return json.loads((FOLDER / f"{version}.avsc").read_text(encoding="utf-8"))


def require_readable(version, schema):
    try:
        Writer([json.dumps(schema)])
    except Refused as refusal:
        pytest.fail(
            f"workers cannot read {version}: {refusal}. Deploy workers that can, before its producers."
        )


@pytest.mark.parametrize("version", FINGERPRINTS)
def test_a_released_version_is_frozen(version):
    found = fingerprint(to_parsing_canonical_form(schema_of(version)), "CRC-64-AVRO")
    assert found == FINGERPRINTS[version], "devices send this fingerprint: add a version, and edit none"
    assert wire.MARKER + bytes.fromhex(found) in RELEASED


@pytest.mark.parametrize("version", FINGERPRINTS)
def test_workers_read_every_released_version(version):
    require_readable(version, schema_of(version))


def test_a_version_that_breaks_is_told_by_its_field():
    with pytest.raises(pytest.fail.Exception, match=r"cannot read v2: field `records\.ts` is string"):
        require_readable("v2", variant(record={"ts": "string"}))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_examples_bytes_are_its_message(example):
    message = json.loads(example.read_text(encoding="utf-8"))
    value = bytes.fromhex(example.with_suffix(".hex").read_text())
    assert decoded([value], {}) == [message]
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema_of(example.parent.name), message)
    assert value == wire.MARKER + bytes.fromhex(FINGERPRINTS[example.parent.name]) + body.getvalue()


def test_every_file_belongs_to_a_released_version():
    assert {example.parent.name for example in EXAMPLES} == set(FINGERPRINTS)
    known = {FOLDER / f"{version}.avsc" for version in FINGERPRINTS}
    known |= {example.with_suffix(suffix) for example in EXAMPLES for suffix in (".json", ".hex")}
    assert {path for path in FOLDER.rglob("*") if path.is_file()} == known
