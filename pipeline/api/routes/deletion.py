"""Delete a device, and follow its purge."""

from fastapi import APIRouter

from pipeline.api.access import ManageOrg, ReadOrg
from pipeline.api.backend import Engines
from pipeline.api.bodies import Json, described
from pipeline.api.parameters import DEV, Device
from pipeline.control import deletion
from pipeline.control.deletion import Progress

router = APIRouter(tags=["Devices"])


@router.delete(DEV, **described(Progress, status=202))
async def delete_device(org: ManageOrg, device: Device, backend: Engines) -> Json:
    """It leaves reads at once, and the disk in the background. Messages sent before are dropped."""
    return Json(await backend.change(deletion.delete_device, backend.control, org.id, device), 202)


@router.get(DEV + "/deletion", **described(Progress))
def show_deletion(org: ReadOrg, device: Device, backend: Engines) -> Json:
    """It is `queued`, then `erasing` rows, then `freeing` their files, then `done`."""
    return Json(deletion.progress(backend.store, org.id, device))
