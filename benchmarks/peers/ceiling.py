"""The backlog as inserts that are ready to send, so that ClickHouse does all the work that is left."""

from collections.abc import Iterator

import polars as pl

from benchmarks.peers.programs import ingest


def ready_made(readings: pl.DataFrame, key_ids: dict[str, int], batch_rows: int) -> Iterator[bytes]:
    numbers, texts = readings["numbers"].struct.fields, readings["texts"].struct.fields
    for batch in readings.iter_slices(batch_rows):
        rows = batch.select(
            "org",
            "device",
            "ts",
            fingerprint=pl.struct("sender", "ts").hash(),
            is_recent=True,
            number_ids=[key_ids[key] for key in numbers],
            number_values=pl.concat_list(pl.col("numbers").struct.field(numbers)),
            other_ids=[key_ids[key] for key in texts],
            other_keys=pl.lit(texts),
            other_values=pl.concat_list(
                pl.format('"{}"', pl.col("texts").struct.field(key)) for key in texts
            ),
            moves_latest=pl.col("ts") == pl.col("ts").max().over("sender"),
        )
        yield ingest.payload_of(rows.to_arrow().cast(ingest.READINGS))
