"""A worker's HTTP port: metrics and probes."""

from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pipeline import metrics


@dataclass
class Probes:
    alive: Callable[[], bool] = lambda: True
    unready_because: Callable[[], str] = lambda: "starting"


def routes(probes: Probes) -> web.Application:
    async def serve_metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(metrics.WORKER), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="alive\n") if probes.alive() else web.Response(text="stalled\n", status=503)

    async def readyz(_: web.Request) -> web.Response:
        reason = probes.unready_because()
        return web.Response(text=f"{reason or 'ready'}\n", status=503 if reason else 200)

    application = web.Application()
    application.add_routes(
        [web.get("/metrics", serve_metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)]
    )
    return application
