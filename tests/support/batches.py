"""Kafka's record batches without a broker."""

import aiokafka
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from pipeline.worker.slicing import _Response, _Slices


def batch_of(*values, appended_ms=0, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, appended_ms, None, value, [])
    return bytes(builder.build())


def unpacked(response, start=0):
    """The slices that a worker makes of these bytes."""
    return _Slices(aiokafka.TopicPartition("any", 0), _Response(response), [], start, None, None, True, 1)
