"""An aiokafka consumer that yields slices in place of records. It uses private parts, hence the pin."""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import Any

import aiokafka
from aiokafka import codec
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBase as Format
from aiokafka.record.util import calc_crc32c

from pipeline.batch.inbox import Slice
from pipeline.broker.records import Batch

# After decompression, which can give any multiple of what was fetched.
_MAX_SLICE_BYTES = 4 << 20
_DECOMPRESS: dict[int, Callable[[memoryview], bytes]] = {
    Format.CODEC_NONE: bytes,
    Format.CODEC_GZIP: codec.gzip_decode,
    Format.CODEC_SNAPPY: codec.snappy_decode,
    Format.CODEC_LZ4: codec.lz4_decode,
    Format.CODEC_ZSTD: codec.zstd_decode,
}
_HEADER: Struct = Format.HEADER_STRUCT
_LENGTH_END: int = Format.AFTER_LEN_OFFSET


def slicing_consumer(arguments: dict[str, Any]) -> aiokafka.AIOKafkaConsumer:
    """From then on, every consumer in the process yields slices."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Response, _Slices
    return aiokafka.AIOKafkaConsumer(**arguments)


def set_fetch_wait(consumer: aiokafka.AIOKafkaConsumer, wait_ms: int) -> None:
    consumer._fetcher._fetch_max_wait_ms = wait_ms


class _Response:
    """A partition's part of a response: record batches, of which the last may be cut short."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def size_in_bytes(self) -> int:
        return len(self._rest)

    def has_next(self) -> bool:
        return self._next_size() <= len(self._rest)

    def next_batch(self) -> memoryview:
        size = self._next_size()
        batch, self._rest = self._rest[:size], self._rest[size:]
        return batch

    def _next_size(self) -> int:
        return max(_LENGTH_END + int.from_bytes(self._rest[_LENGTH_END - 4 : _LENGTH_END]), _HEADER.size)


class _Slices(fetcher.PartitionRecords):  # type: ignore[misc]
    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[Slice]:
        while self._records.has_next():
            yield self._next_slice()

    def _next_slice(self) -> Slice:
        start, newest_ms, messages, size = self.next_fetch_offset, 0, 0, 0
        batches = []
        while size < _MAX_SLICE_BYTES and self._records.has_next():
            data = self._records.next_batch()
            # Under LogAppendTime, a batch's latest timestamp is that of every record in it.
            base, _, _, _, crc, flags, last, _, ms, producer, _, _, count = _HEADER.unpack_from(data)
            if calc_crc32c(data[Format.ATTRIBUTES_OFFSET :]) != crc:
                raise CorruptRecordException(f"invalid CRC in {self._tp}")
            if self._holds_messages(base, flags, producer):
                records = _DECOMPRESS[flags & Format.CODEC_MASK](data[_HEADER.size :])
                batches.append(Batch(base, ms, count, records))
                messages, size = messages + count, size + len(records)
            newest_ms, self.next_fetch_offset = max(newest_ms, ms), base + last + 1
        return Slice(self._tp.partition, start, self.next_fetch_offset, newest_ms, batches, messages, size)

    def _holds_messages(self, base_offset: int, flags: int, producer: int) -> bool:
        """False for transaction markers and for what an aborted transaction wrote."""
        self._consume_aborted_up_to(base_offset)
        if flags & Format.CONTROL_MASK:
            self._aborted_producers.discard(producer)
            return False
        return not (flags & Format.TRANSACTIONAL_MASK and producer in self._aborted_producers)
