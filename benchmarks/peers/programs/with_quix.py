"""The job as a Quix Streams application, with its state in RocksDB and a changelog."""

import signal
import sys
from pathlib import Path

from quixstreams import Application, State
from quixstreams.sinks import BaseSink
from quixstreams.state.rocksdb import RocksDBOptions

from .device import Device, pack, unpack_device
from .work import Work


class CheckpointSink(BaseSink):
    """Has the waiting rows inserted before offsets are committed."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work

    def add(self, *_: object, **__: object) -> None:
        """`Work` has the row already."""

    def flush(self) -> None:
        self._work.flush()


def main(folder: Path) -> None:
    work = Work(folder)
    job = work.job
    app = Application(
        job.kafka,
        consumer_group=job.group,
        auto_offset_reset="earliest",
        commit_interval=job.commit_seconds,
        state_dir=folder / "state",
        rocksdb_options=RocksDBOptions(use_fsync=False),
        # By default librdkafka rests for a second whenever its queue is full.
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 100, "compression.type": "lz4"},
        broker_availability_timeout=0,  # Its checks run on every message.
        loglevel="WARNING",
    )
    written: dict[bytes, bytes] = {}  # For the report: a `State` shows only the current message's key.

    def keep(value: bytes, key: bytes, _ts: int, _headers: object, state: State) -> None:
        packed = state.get_bytes("d")
        device = unpack_device(packed) if packed else Device()
        work.take(key, value, device)
        written[key] = packed = pack(device)
        state.set_bytes("d", packed)
        if not work.left:
            work.report((sender, unpack_device(packed)) for sender, packed in written.items())
            signal.pause()  # Leaving would hand its partitions to the other process.

    topic = app.topic(job.topic, key_deserializer="bytes", value_deserializer="bytes")
    frame = app.dataframe(topic).update(keep, stateful=True, metadata=True)
    if job.clickhouse:
        frame.sink(CheckpointSink(work))
    app.run()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
