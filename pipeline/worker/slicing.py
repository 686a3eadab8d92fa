"""An aiokafka consumer that yields slices in place of records. It uses private parts, hence the pin."""

from collections.abc import Iterator
from struct import Struct
from typing import Any

import aiokafka
import google_crc32c
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBase as Format

from pipeline.batch.fetched import Slice, Span
from pipeline.broker.records import RecordBatch
from pipeline.worker.decompression import PIECE_BYTES, Compressed, decompressed

_LEAST_MESSAGE_BYTES = 32  # Even an empty message fills a row in many columns.
_HEADER: Struct = Format.HEADER_STRUCT
_RECORDS_START = _HEADER.size - Format.ATTRIBUTES_OFFSET
_OF_A_TRANSACTION = Format.TRANSACTIONAL_MASK | Format.CONTROL_MASK


def slicing_consumer(arguments: dict[str, Any]) -> aiokafka.AIOKafkaConsumer:
    """From then on, every consumer in the process yields slices."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Response, _Slices
    return aiokafka.AIOKafkaConsumer(**arguments)


def set_fetch_wait(consumer: aiokafka.AIOKafkaConsumer, wait_ms: int) -> None:
    consumer._fetcher._fetch_max_wait_ms = wait_ms


def serve_others_first(consumer: aiokafka.AIOKafkaConsumer, partition: aiokafka.TopicPartition) -> None:
    """aiokafka would hand out all that it has of one partition before any of the next."""
    if partition in (fetched := consumer._fetcher._records):
        fetched[partition] = fetched.pop(partition)


class _Response:
    """A partition's part of a response: record batches, of which the last may be cut short."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def size_in_bytes(self) -> int:
        return len(self._data)

    def has_next(self) -> bool:
        return any(self.batches())

    def batches(self) -> Iterator[tuple[tuple[int, ...], bytes]]:
        """Each one's header, and the bytes that its checksum covers."""
        data, start = self._data, 0
        while start + _HEADER.size <= len(data):
            header = _HEADER.unpack_from(data, start)
            if (end := start + Format.AFTER_LEN_OFFSET + header[1]) > len(data):
                return
            yield header, data[start + Format.ATTRIBUTES_OFFSET : end]
            start = end


class _Slices(fetcher.PartitionRecords):  # type: ignore[misc]
    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[Slice]:
        """A slice is empty if all of it lies before the offset that was asked for."""
        batches: list[RecordBatch] = []
        start, newest_ms, size = self.next_fetch_offset, 0, 0
        for batch, end in self._pieces():
            if end > self.next_fetch_offset:
                self.next_fetch_offset, newest_ms = end, max(newest_ms, batch.appended_ms)
                batches.append(batch)
            size += max(len(batch.records), _LEAST_MESSAGE_BYTES * batch.messages)
            if size >= PIECE_BYTES:
                yield self._slice(start, newest_ms, batches, size)
                batches, start, newest_ms, size = [], self.next_fetch_offset, 0, 0
        if batches:
            yield self._slice(start, newest_ms, batches, size)

    def _slice(self, start: int, newest_ms: int, batches: list[RecordBatch], size: int) -> Slice:
        span = Span(self._tp.partition, start, self.next_fetch_offset, newest_ms)
        return Slice(span, batches, sum(batch.messages for batch in batches), size if batches else 0)

    def _pieces(self) -> Iterator[tuple[RecordBatch, int]]:
        # Under LogAppendTime, a batch's latest timestamp is that of every record in it.
        for (base, _, _, _, crc, flags, last, _, ms, producer, _, _, count), data in self._records.batches():
            if google_crc32c.value(data) != crc:
                raise CorruptRecordException(f"invalid CRC in {self._tp}")
            end, records = base + last + 1, memoryview(data)[_RECORDS_START:]
            if not flags & _OF_A_TRANSACTION or self._is_committed(base, flags, producer):
                yield from decompressed(Compressed(base, end, ms, count, flags & Format.CODEC_MASK, records))
            else:
                yield RecordBatch(base, ms, 0, b""), end

    def _is_committed(self, base_offset: int, flags: int, producer: int) -> bool:
        """False for what an aborted transaction wrote, and for the marker that ends any."""
        self._consume_aborted_up_to(base_offset)
        if flags & Format.CONTROL_MASK:
            self._aborted_producers.discard(producer)
            return False
        return producer not in self._aborted_producers
