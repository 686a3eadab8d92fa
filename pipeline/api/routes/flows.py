"""Flows: saving, versions and test runs."""

import asyncio
import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
import yaml
from fastapi import APIRouter, Depends, Path, Request, Response
from msgspec import Struct

from pipeline import flows
from pipeline.api.access import ManageOrg, ReadOrg
from pipeline.api.backend import Backend, Engines
from pipeline.api.bodies import Json, body, described
from pipeline.api.parameters import ORG, checked_name
from pipeline.api.trial import FlowTest, try_flow
from pipeline.control import flow_versions
from pipeline.control.flow_versions import Version
from pipeline.errors import Refused, Unavailable

T = TypeVar("T")

FLOW = ORG + "/flows/{name:text}"

_JSON, _YAML = "application/json", "application/yaml"
_SOURCE = {_YAML: {"schema": {"type": "object"}}, _JSON: {"schema": {"type": "object"}}}
_STORES_NOTHING = "this flow stores nothing: no record can reach save_telemetry or save_attributes"
_MOST_WAITING = 16

router = APIRouter(tags=["Flows"])


class FlowVersion(Struct):
    """Version 0 of `root` is the default, which nobody saved."""

    name: str
    version: int
    saved_at: int | None
    deleted: bool


class SavedFlow(Struct):
    name: str
    version: int
    can_store: bool
    warning: str | None


class Flows(Struct):
    flows: list[FlowVersion]


class FlowVersions(Struct):
    versions: list[FlowVersion]


class FlowTrace(Struct):
    records: list[dict[str, Any]]


class _Lane:
    """Compiling and tracing are Python at full tilt. One at a time leaves the event loop its share."""

    def __init__(self) -> None:
        self._turn, self._places = asyncio.Lock(), asyncio.Semaphore(1 + _MOST_WAITING)

    async def run(self, work: Callable[[], T]) -> T:
        if self._places.locked():
            raise Unavailable("too many flows are waiting to be checked or tried")
        async with self._places, self._turn:
            return await asyncio.to_thread(work)


_lane = _Lane()


async def _name(name: Annotated[str, Path(description="`root`, or a profile.", examples=["root"])]) -> str:
    return checked_name(name, "the flow's name")


Name = Annotated[str, Depends(_name)]


@router.get(ORG + "/flows", **described(Flows))
async def list_flows(org: ReadOrg, backend: Engines) -> Json:
    return Json(Flows(list(map(_listed, flow_versions.flows_in_force(await backend.synced(), org.id)))))


@router.get(FLOW, **described(content=_SOURCE))
async def show_flow(org: ReadOrg, name: Name, backend: Engines, request: Request) -> Response:
    """The text as it was saved, or JSON for `Accept: application/json`."""
    return await _source(request, flow_versions.version_of(await backend.synced(), org.id, name))


@router.put(FLOW, **described(SavedFlow, errors=[409], requestBody={"required": True, "content": _SOURCE}))
async def save_flow(org: ManageOrg, name: Name, backend: Engines, request: Request) -> Json:
    """It governs the messages that arrive from now on. A refused flow changes nothing."""
    try:
        source = (await request.body()).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused("the flow is not UTF-8 text") from None
    return await _save(backend, org.id, name, source)


@router.delete(FLOW, **described(status=204))
def delete_flow(org: ManageOrg, name: Name, backend: Engines) -> Response:
    """The profile's devices go back to `root`. Deleting `root` restores the default."""
    flow_versions.delete_flow(backend.control, org.id, name)
    return Response(status_code=204)


@router.get(FLOW + "/versions", **described(FlowVersions))
async def list_flow_versions(org: ReadOrg, name: Name, backend: Engines) -> Json:
    """Oldest first."""
    return Json(
        FlowVersions(list(map(_listed, flow_versions.versions(await backend.synced(), org.id, name))))
    )


@router.get(FLOW + "/versions/{version}", **described(content=_SOURCE))
async def show_flow_version(
    org: ReadOrg, name: Name, version: int, backend: Engines, request: Request
) -> Response:
    return await _source(request, flow_versions.version_of(await backend.synced(), org.id, name, version))


@router.post(FLOW + "/versions/{version}/restore", **described(SavedFlow, errors=[409]))
async def restore_flow_version(org: ManageOrg, name: Name, version: int, backend: Engines) -> Json:
    """Saves that text as a new version."""
    earlier = flow_versions.version_of(await backend.synced(), org.id, name, version)
    return await _save(backend, org.id, name, earlier.source)


@router.post(FLOW + "/test", **described(FlowTrace, takes=FlowTest))
async def test_flow(
    org: ReadOrg, name: Name, backend: Engines, test: Annotated[FlowTest, body(FlowTest)]
) -> Json:
    """Each block's output, and what would be saved. It changes nothing."""
    state = await backend.synced()
    given = flow_versions.version_of(state, org.id, name).source if test.flow is None else test.flow

    def tried() -> Json:
        flow = flows.parse(given if isinstance(given, str) else msgspec.json.encode(given).decode())
        return Json(FlowTrace(try_flow(backend.store, state, org.id, flow, test)))

    return await _lane.run(tried)


async def _save(backend: Backend, org: str, name: str, source: str) -> Json:
    can_store = await _lane.run(lambda: flows.parse(source).can_store)
    version = await asyncio.to_thread(flow_versions.save_flow, backend.control, org, name, source)
    return Json(SavedFlow(name, version, can_store, None if can_store else _STORES_NOTHING))


async def _source(request: Request, version: Version) -> Response:
    source, media_type = version.source, _JSON
    try:
        json.loads(source)
    except ValueError:
        if _JSON in request.headers.get("accept", ""):
            # As the parser reads it: every scalar is text.
            source = await _lane.run(lambda: json.dumps(yaml.load(version.source, yaml.BaseLoader)))
        else:
            media_type = _YAML
    return Response(source, headers={"Vary": "Accept"}, media_type=media_type)


def _listed(version: Version) -> FlowVersion:
    return FlowVersion(version.name, version.version, version.saved_at, not version.source)
