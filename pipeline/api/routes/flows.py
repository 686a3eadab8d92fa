"""Flows: saving, versions and test runs."""

import json
from dataclasses import asdict
from itertools import starmap
from typing import Annotated, Any

import mimeparse
import msgspec
import yaml
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from msgspec import Struct

from pipeline import flows
from pipeline.api.access import ManageOrg, ReadOrg
from pipeline.api.backend import Backend, Engines
from pipeline.api.bodies import Json, body, described
from pipeline.api.parameters import ORG, Cursor, checked_name, cursor_of, position_of
from pipeline.api.shares import Shares
from pipeline.api.trial import FlowTest, try_flow
from pipeline.control import flow_versions
from pipeline.control.flow_versions import Version
from pipeline.errors import Refused
from pipeline.flows import document

FLOW = ORG + "/flows/{name:text}"

_JSON, _YAML = "application/json", "application/yaml"
_SOURCE = {_YAML: {"schema": {"type": "object"}}, _JSON: {"schema": {"type": "object"}}}
_STORES_NOTHING = "this flow stores nothing: no record can reach save_telemetry or save_attributes"
_MAX_WAITING = 16
_VersionNumber = Annotated[int, msgspec.Meta(ge=0, le=2**53)]

# Compiling and tracing hold Python's lock, so few run at once. Saves never wait for what a read key can ask.
_saves = Shares("places for checking flows", 2, _MAX_WAITING)
_reads = Shares("places for reading flows", 2, _MAX_WAITING)
_test_runs = Shares("places for test runs", 2, _MAX_WAITING)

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


class FlowInForce(FlowVersion):
    """`error` says why this release cannot read the flow, which then makes every record a dead letter."""

    error: str | None


class Flows(Struct):
    flows: list[FlowInForce]


class FlowVersions(Struct):
    versions: list[FlowVersion]
    next: str | None


class AppliedFlows(Struct):
    """It covers the messages that had arrived by `arrived_by`."""

    arrived_by: int


class FlowTrace(Struct):
    records: list[dict[str, Any]]


async def _name(name: Annotated[str, Path(description="`root`, or a profile.", examples=["root"])]) -> str:
    return checked_name(name, "the flow's name")


Name = Annotated[str, Depends(_name)]


@router.get(ORG + "/flows", **described(Flows))
async def list_flows(org: ReadOrg, backend: Engines) -> Json:
    in_force = await run_in_threadpool(
        flow_versions.flows_in_force, backend.store, await backend.synced(), org.id
    )

    def checked(version: Version, source: str) -> FlowInForce:
        return FlowInForce(**asdict(version), error=flows.finished(flows.load(source)).fault)

    return Json(Flows(await _reads.run(org.id, lambda: list(starmap(checked, in_force)))))


@router.get(FLOW, **described(content=_SOURCE))
async def show_flow(org: ReadOrg, name: Name, backend: Engines, request: Request) -> Response:
    """The text as it was saved, or JSON for `Accept: application/json`."""
    return await _as_accepted(request, org.id, await _source_in_force(backend, org.id, name))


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
    flow_versions.delete_flow(backend.store, backend.control, org.id, name)
    return Response(status_code=204)


@router.get(FLOW + "/versions", **described(FlowVersions))
async def list_flow_versions(
    org: ReadOrg,
    name: Name,
    backend: Engines,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    cursor: Cursor = None,
) -> Json:
    """Oldest first."""
    first = position_of(cursor, _VersionNumber) if cursor else 0
    await backend.synced()
    found = await run_in_threadpool(flow_versions.versions, backend.store, org.id, name, first, limit + 1)
    page = [FlowVersion(**asdict(each)) for each in found[:limit]]
    return Json(FlowVersions(page, cursor_of(found[-1].version) if len(found) > limit else None))


@router.get(FLOW + "/versions/{version}", **described(content=_SOURCE))
async def show_flow_version(
    org: ReadOrg, name: Name, version: int, backend: Engines, request: Request
) -> Response:
    return await _as_accepted(request, org.id, await _source_of_version(backend, org.id, name, version))


@router.post(FLOW + "/versions/{version}/restore", **described(SavedFlow, errors=[409]))
async def restore_flow_version(org: ManageOrg, name: Name, version: int, backend: Engines) -> Json:
    """Saves that text as a new version."""
    return await _save(backend, org.id, name, await _source_of_version(backend, org.id, name, version))


@router.post(FLOW + "/test", **described(FlowTrace, takes=FlowTest))
async def test_flow(
    org: ReadOrg, name: Name, backend: Engines, test: Annotated[FlowTest, body(FlowTest)]
) -> Json:
    """Each block's output, and what would be saved. It changes nothing."""
    state = await backend.synced()
    if test.flow is None:
        compiling = flows.load(await _source_in_force(backend, org.id, name))
    else:
        text = test.flow if isinstance(test.flow, str) else msgspec.json.encode(test.flow).decode()
        compiling = flows.parsing(text)

    def tried() -> Json:
        flow = flows.Deadline().finish(compiling)
        return Json(FlowTrace(try_flow(backend.store, state, org.id, flow, test)))

    return await _test_runs.run(org.id, tried)


@router.post(ORG + "/backlog/apply-flows", **described(AppliedFlows))
def apply_flows_to_backlog(org: ManageOrg, backend: Engines) -> Json:
    """Messages that still wait run the flows and profiles now in force, and not those of their arrival."""
    return Json(AppliedFlows(flow_versions.apply_to_backlog(backend.control, org.id)))


async def _source_in_force(backend: Backend, org: str, name: str) -> str:
    state = await backend.synced()
    return await run_in_threadpool(flow_versions.source_in_force, backend.store, state, org, name)


async def _source_of_version(backend: Backend, org: str, name: str, version: int) -> str:
    await backend.synced()
    return await run_in_threadpool(flow_versions.source_of_version, backend.store, org, name, version)


async def _save(backend: Backend, org: str, name: str, source: str) -> Json:
    can_store = await _saves.run(org, lambda: flows.parse(source).can_store)
    version = await run_in_threadpool(
        flow_versions.save_flow, backend.store, backend.control, org, name, source
    )
    return Json(SavedFlow(name, version, can_store, None if can_store else _STORES_NOTHING))


async def _as_accepted(request: Request, org: str, source: str) -> Response:
    media_type = _JSON if _is_json(source) else _YAML
    if media_type == _YAML and _prefers_json(request.headers.get("accept", "")):
        source, media_type = await _reads.run(org, lambda: _as_json(source)), _JSON
    return Response(source, headers={"Vary": "Accept"}, media_type=media_type)


def _is_json(source: str) -> bool:
    try:
        json.loads(source)
    except (ValueError, RecursionError):
        return False
    return True


def _prefers_json(accept: str) -> bool:
    try:  # A type that is named beats one that a wildcard matches.
        ranges = [mimeparse.parse_media_range(each) for each in accept.split(",")]
        as_json, as_yaml = (mimeparse.quality_and_fitness_parsed(each, ranges) for each in (_JSON, _YAML))
        return bool(as_json > as_yaml and as_json[0])
    except ValueError:
        return False


def _as_json(source: str) -> str:
    """As the parser reads it: every scalar is text."""
    flows.finished(document.read(source))  # It names the fault, if this release cannot read the text.
    return json.dumps(yaml.load(source, yaml.BaseLoader))
