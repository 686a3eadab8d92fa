"""The backlog as inserts that are ready to send, so that ClickHouse does all the work that is left."""

from collections.abc import Iterator

import polars as pl

from benchmarks.peers.programs import ingest
from pipeline.settings import Settings


def ready_made(readings: pl.DataFrame, settings: Settings) -> Iterator[bytes]:
    """One partition's worth of devices after another: a consumer's best case, with few devices a batch."""
    numbers, texts = readings["numbers"].struct.fields, readings["texts"].struct.fields
    in_turn = readings.sort(pl.col("sender").hash() % settings.partitions, maintain_order=True)
    for batch in in_turn.iter_slices(settings.batch_messages):
        rows = batch.select(
            "org",
            "device",
            "ts",
            fingerprint=pl.struct("sender", "ts").hash(),
            is_recent=True,
            encoded_number_keys=pl.lit(ingest.key_list(numbers)),
            numbers=pl.concat_list(pl.col("numbers").struct.field(numbers)),
            encoded_other_keys=pl.lit(ingest.key_list(texts)),
            other_values=pl.concat_list(
                pl.format('"{}"', pl.col("texts").struct.field(key)) for key in texts
            ),
            moves_latest=pl.col("ts") == pl.col("ts").max().over("sender"),
        )
        yield ingest.payload_of(rows.to_arrow().cast(ingest.READINGS))
