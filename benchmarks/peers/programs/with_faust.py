"""The job as a Faust agent: one event a message, and a table with a changelog."""

import asyncio
import sys
import time
from pathlib import Path

import faust
import uvloop
from mode import CrashingSupervisor

from .device import Device, pack, unpack_device
from .work import Work


class DeviceCodec(faust.Codec):
    def _dumps(self, device: Device) -> bytes:
        return pack(device)

    def _loads(self, packed: bytes) -> Device:
        return unpack_device(packed)


def main(folder: Path) -> None:
    asyncio.set_event_loop(loop := uvloop.new_event_loop())
    work = Work(folder)
    job = work.job
    app = faust.App(
        job.group,
        loop=loop,
        broker=f"kafka://{job.kafka}",
        datadir=folder / "faust",
        store="memory://",
        key_serializer="raw",
        value_serializer="raw",
        topic_partitions=job.partitions,
        topic_disable_leader=True,
        table_standby_replicas=0,
        web_enabled=False,
        broker_check_crcs=False,
        broker_max_poll_records=10_000,
        cython_optimizations=True,
        agent_supervisor=CrashingSupervisor,
        producer_linger=0.1,
        producer_max_batch_size=512 * 1024,
        producer_compression_type="lz4",
    )
    faust.serializers.codecs.register("device", DeviceCodec())
    devices = app.Table("devices")
    devices.key_serializer, devices.value_serializer = "raw", "device"
    due_at: dict[bytes, float] = {}

    @app.agent(app.topic(job.topic))
    async def keep(stream: faust.Stream) -> None:
        app.sensors.remove(app.monitor)  # It times every event.
        async for key, value in stream.items():
            device = devices.data.get(key) or Device()
            work.take(key, value, device)
            # The table holds the object itself. An assignment also sends it to the changelog, which
            # is dearer than all the rest, so it is made only as often as the other peers' caches flush.
            if (now := time.monotonic()) >= due_at.get(key, 0):
                devices[key], due_at[key] = device, now + job.commit_seconds
            if not work.left:
                work.report(devices.items())
                await asyncio.Event().wait()  # Leaving would hand its partitions to the other process.

    app.finalize()
    faust.Worker(
        app, loop=loop, loglevel="error", redirect_stdouts=False, quiet=True
    ).execute_from_commandline()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
