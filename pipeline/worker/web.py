"""A worker's HTTP port: metrics, probes, and windows for the API."""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
import pyarrow as pa
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pipeline import metrics
from pipeline.control.owners import SIGNATURE_HEADER, WINDOWS_PATH, WindowRequest, signature
from pipeline.settings import Settings


@dataclass
class Probes:
    alive: Callable[[], bool] = lambda: True
    unready_because: Callable[[], str] = lambda: "starting"
    windows: Callable[[WindowRequest], Awaitable[pa.Table | None]] | None = None


def routes(settings: Settings, probes: Probes) -> web.Application:
    async def serve_metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(metrics.WORKER), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="alive\n") if probes.alive() else web.Response(text="stalled\n", status=503)

    async def readyz(_: web.Request) -> web.Response:
        reason = probes.unready_because()
        return web.Response(text=f"{reason or 'ready'}\n", status=503 if reason else 200)

    async def windows(request: web.Request) -> web.Response:
        body = await request.read()
        expected, given = signature(settings, body), request.headers.get(SIGNATURE_HEADER, "")
        if not (expected and given.isascii() and hmac.compare_digest(expected, given)):
            return web.Response(text="only the API may read windows\n", status=401)
        asked = msgspec.json.decode(body, type=WindowRequest)
        if not probes.windows or (held := await probes.windows(asked)) is None:
            return web.Response(text="ask the database\n", status=409)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, held.schema) as writer:
            writer.write_table(held)
        return web.Response(
            body=sink.getvalue().to_pybytes(), content_type="application/vnd.apache.arrow.stream"
        )

    application = web.Application()
    application.add_routes([web.post(WINDOWS_PATH, windows)])
    application.add_routes(
        [web.get("/metrics", serve_metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)]
    )
    return application
