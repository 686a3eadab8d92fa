"""A worker process, from start to exit."""

import asyncio
import gc
import logging
import signal
from contextlib import suppress

from aiohttp import web

from pipeline.broker.delivery import SyncProducer
from pipeline.broker.topics import MESSAGES, Topics
from pipeline.control.log import ControlLog
from pipeline.errors import Refused, Unavailable
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store
from pipeline.store.migrations import require_current
from pipeline.store.windows import publish_limits
from pipeline.worker.app import Worker
from pipeline.worker.lag import Lag
from pipeline.worker.maintenance import Maintenance
from pipeline.worker.private_parts import require_private_parts
from pipeline.worker.services import Services
from pipeline.worker.web import Probes, routes

log = logging.getLogger(__name__)

_LAG_SECONDS = 2
_LEAVE_SECONDS = 5


async def run_worker(settings: Settings) -> None:
    """Returns after SIGTERM or Ctrl-C, once the batch in hand is committed. A bug is raised."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    require_private_parts()
    store = Store(settings)
    services = Services(
        settings, store, Topics(settings), SyncProducer(settings), ControlLog(settings, store)
    )
    probes = Probes()
    address = await _listen(settings, probes)
    log.info("metrics at %s/metrics", address)
    while not stop.is_set():
        try:
            await asyncio.to_thread(_check_engines, services)
        except Unavailable as outage:
            log.warning("waiting: %s", outage)
            probes.unready_because = outage.__str__
            await asyncio.sleep(1)
        else:
            await _work(services, address, probes, stop)


async def _listen(settings: Settings, probes: Probes) -> str:
    runner = web.AppRunner(routes(settings, probes), access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.worker_host, settings.worker_port).start()
    except OSError as error:
        raise Refused(
            f"the worker cannot listen on {settings.worker_host}:{settings.worker_port}: {error}"
        ) from None
    host = f"[{settings.worker_host}]" if ":" in settings.worker_host else settings.worker_host
    return f"http://{host}:{runner.addresses[0][1]}"


def _check_engines(services: Services) -> None:
    require_current(services.store)
    services.topics.require_append_time(MESSAGES)
    services.control.sync()
    publish_limits(services.store, services.settings.max_data, services.settings.forget_time)


async def _work(services: Services, address: str, probes: Probes, stop: asyncio.Event) -> None:
    worker = Worker(services, address)
    probes.alive, probes.unready_because = lambda: worker.alive, lambda: worker.unready_because
    probes.windows = worker.windows
    maintenance = Maintenance(services, lambda: worker.maintains_database)
    maintenance.start(lambda bug: worker.loop.call_soon_threadsafe(worker.fail, bug))
    # What exists by now lives for ever. One collection after each batch costs less than many during it.
    gc.freeze()
    gc.set_threshold(50_000)
    lasting = (
        _faust(worker),
        _watch_lag(worker, services),
        worker.catch_up_for_ever(),
        worker.collect_for_ever(),
    )
    tasks = map(asyncio.ensure_future, (stop.wait(), *lasting, worker.failure))
    done, _ = await asyncio.wait(list(tasks), return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()
    await worker.finish_batch()
    with suppress(TimeoutError):  # Leaving the group spares the others a session's wait, if Kafka is there.
        await asyncio.wait_for(worker.stop(), _LEAVE_SECONDS)


async def _faust(worker: Worker) -> None:
    await worker.start()
    await worker.wait_until_stopped()
    raise worker.crash_reason or RuntimeError("Faust stopped by itself")


async def _watch_lag(worker: Worker, services: Services) -> None:
    lag = Lag(services.topics)
    while True:
        await asyncio.sleep(_LAG_SECONDS)
        assignment = worker.fetcher.current
        with suppress(Unavailable):  # The agent reports outages.
            await asyncio.to_thread(lag.measure, assignment.committed if assignment else {})
