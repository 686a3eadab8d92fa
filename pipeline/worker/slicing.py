"""An aiokafka consumer that yields slices in place of records. It uses private parts, hence the pin."""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import Any

import aiokafka
import google_crc32c
from aiokafka import codec
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBase as Format

from pipeline.batch.decoded_batch import Slice
from pipeline.broker.records import Batch

# After decompression, which can give any multiple of what was fetched.
_MAX_SLICE_BYTES = 4 << 20
_LEAST_MESSAGE_BYTES = 32  # Even an empty message fills a row in many columns.
_DECOMPRESS: dict[int, Callable[[memoryview], bytes]] = {
    Format.CODEC_NONE: bytes,
    Format.CODEC_GZIP: codec.gzip_decode,
    Format.CODEC_SNAPPY: codec.snappy_decode,
    Format.CODEC_LZ4: codec.lz4_decode,
    Format.CODEC_ZSTD: codec.zstd_decode,
}
_HEADER: Struct = Format.HEADER_STRUCT
_RECORDS_START = _HEADER.size - Format.ATTRIBUTES_OFFSET
_OF_A_TRANSACTION = Format.TRANSACTIONAL_MASK | Format.CONTROL_MASK


def slicing_consumer(arguments: dict[str, Any]) -> aiokafka.AIOKafkaConsumer:
    """From then on, every consumer in the process yields slices."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Response, _Slices
    return aiokafka.AIOKafkaConsumer(**arguments)


def set_fetch_wait(consumer: aiokafka.AIOKafkaConsumer, wait_ms: int) -> None:
    consumer._fetcher._fetch_max_wait_ms = wait_ms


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
        unread = self._records.batches()
        while (piece := self._next_slice(unread)).end > piece.start:
            yield piece

    def _next_slice(self, unread: Iterator[tuple[tuple[int, ...], bytes]]) -> Slice:
        start, newest_ms, messages, size = self.next_fetch_offset, 0, 0, 0
        batches = []
        # Under LogAppendTime, a batch's latest timestamp is that of every record in it.
        for (base, _, _, _, crc, flags, last, _, ms, producer, _, _, count), data in unread:
            if google_crc32c.value(data) != crc:
                raise CorruptRecordException(f"invalid CRC in {self._tp}")
            if not flags & _OF_A_TRANSACTION or self._is_committed(base, flags, producer):
                records = _DECOMPRESS[flags & Format.CODEC_MASK](memoryview(data)[_RECORDS_START:])
                batches.append(Batch(base, ms, count, records))
                messages, size = messages + count, size + max(len(records), _LEAST_MESSAGE_BYTES * count)
            newest_ms, self.next_fetch_offset = max(newest_ms, ms), base + last + 1
            if size >= _MAX_SLICE_BYTES:
                break
        return Slice(self._tp.partition, start, self.next_fetch_offset, newest_ms, batches, messages, size)

    def _is_committed(self, base_offset: int, flags: int, producer: int) -> bool:
        """False for what an aborted transaction wrote, and for the marker that ends any."""
        self._consume_aborted_up_to(base_offset)
        if flags & Format.CONTROL_MASK:
            self._aborted_producers.discard(producer)
            return False
        return producer not in self._aborted_producers
