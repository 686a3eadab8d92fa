"""Organisations and their plans."""

from typing import Annotated

from fastapi import APIRouter, Query
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from pipeline.api.access import Admin, AdminOrg, Reader, ReadOrg
from pipeline.api.backend import Engines
from pipeline.api.bodies import Json, body, described
from pipeline.api.parameters import ORG, V1
from pipeline.control import plans
from pipeline.control.events import ChangePlan, MaxKeys, MonthlyMessages, Org, RetentionDays
from pipeline.gateway.authenticator import ADMIN

router = APIRouter(tags=["Organisations"])


class NewOrg(Org, frozen=True, forbid_unknown_fields=True):
    """An organisation and its plan."""


class PlanChange(Struct, forbid_unknown_fields=True):
    """What is left out stays as it is. Null takes a limit away."""

    retention_days: RetentionDays | UnsetType | None = UNSET
    max_keys: MaxKeys | UnsetType = UNSET
    monthly_messages: MonthlyMessages | UnsetType | None = UNSET
    raw_days: RetentionDays | UnsetType = UNSET
    confirm: bool = False


class Orgs(Struct):
    orgs: list[Org]


@router.get(V1 + "/orgs", **described(Orgs))
async def list_orgs(caller: Reader, backend: Engines) -> Json:
    """All of them for the admin; for another key, its own."""
    if caller is not ADMIN:
        return Json(Orgs([await backend.org(caller.org)]))
    return Json(Orgs(sorted((await backend.synced()).orgs.values(), key=lambda org: org.id)))


@router.post(V1 + "/orgs", **described(Org, takes=NewOrg, status=201, errors=[409]))
def create_org(_: Admin, backend: Engines, org: Annotated[NewOrg, body(NewOrg)]) -> Json:
    return Json(plans.create_org(backend.control, org), 201)


@router.get(ORG, **described(Org))
async def show_org(org: ReadOrg) -> Json:
    return Json(org)


@router.patch(ORG, **described(Org, takes=PlanChange, errors=[409]))
async def change_plan(
    org: AdminOrg,
    backend: Engines,
    change: Annotated[PlanChange, body(PlanChange)],
    confirm: Annotated[
        bool, Query(description="Needed to shorten the retention, here or in the body.")
    ] = False,
) -> Json:
    """Applies to what is stored already. An unconfirmed shortening answers 409 with what would go."""
    limits = asdict(change)
    confirm |= limits.pop("confirm")
    event = ChangePlan(org.id, **limits)
    return Json(
        await backend.change(plans.change_plan, backend.control, backend.store, event, confirm=confirm)
    )
