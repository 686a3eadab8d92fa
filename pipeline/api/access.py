"""Who may do what. A route takes one of the annotations at the end, before its other dependencies."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from fastapi import Depends, Path, Request, Security
from fastapi.security import HTTPBearer

from pipeline.api.backend import backend_of
from pipeline.api.errors import ApiError
from pipeline.control.events import Org
from pipeline.errors import Refused
from pipeline.gateway.authenticator import ADMIN
from pipeline.store.credentials import DEVICE, Credential

Need = Literal["read", "write", "manage", "admin"]

SCHEME = "key"

_ALLOWED = {
    "read": {"read"},
    "write": {"write"},
    "manage": {"read", "write", "manage"},
    "admin": {"read", "write", "manage", "admin"},
}
_BEARER = HTTPBearer(
    scheme_name=SCHEME,
    description="The admin's key, or an organisation's. Each operation names the least scope that it needs.",
    auto_error=False,
)


async def identify(request: Request) -> Credential:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret:
        raise _unauthorized("send an API key, as the header `Authorization: Bearer KEY`")
    caller = await backend_of(request).authenticator.find(secret.strip())
    if caller is None or caller.scope == DEVICE:
        raise _unauthorized("the API key is unknown or revoked")
    return caller


def require(caller: Credential, need: Need) -> None:
    if need not in _ALLOWED[caller.scope]:
        wanted = "the admin's key" if need == "admin" else f"a key with the scope `{need}`"
        raise ApiError(403, "forbidden", f"this needs {wanted}, and this key's scope is `{caller.scope}`")


async def authorize(request: Request, need: Need) -> Org:
    """The path's organisation, if the caller may. It is cheap, so a stream can ask again as it goes."""
    caller, org = await identify(request), request.path_params["org"]
    if caller is not ADMIN and caller.org != org:
        raise ApiError(403, "forbidden", f"this key is only for the organisation {caller.org!r}")
    require(caller, need)
    request.scope["org"] = org
    return await backend_of(request).org(org)


async def token_holder(request: Request) -> tuple[Org, str]:
    """The organisation and device of the path's token, which ends when its device is deleted."""
    backend = backend_of(request)
    holder = await backend.authenticator.find(request.path_params["token"])
    if holder and holder.scope == DEVICE:
        org = await backend.org(holder.org)
        if holder.incarnation > backend.state.incarnation(org.id, holder.device):
            await backend.synced()
        if holder.incarnation == backend.state.incarnation(org.id, holder.device):
            request.scope["org"] = org.id
            return org, holder.device
    raise _unauthorized("the device token is unknown or revoked")


@asynccontextmanager
async def request_turn(request: Request, org: Org, need: Need) -> AsyncIterator[None]:
    """Wait until the organisation may run another request."""
    body = await request.body()  # First, so that a slow upload holds no place.
    if request.method == "DELETE" and body.strip() not in (b"", b"{}"):
        raise Refused("this call takes no body: it deletes all of what its path names")
    resources = backend_of(request).resources
    async with (resources.reads if need == "read" else resources.changes).turn(org.id):
        yield


def _unauthorized(message: str) -> ApiError:
    return ApiError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})


def _in_org(need: Need) -> Any:
    async def allowed(
        request: Request,
        org: Annotated[str, Path(description="The organisation.", examples=["default"])],
        _: Annotated[object, Depends(_BEARER)],
    ) -> Org:
        return await authorize(request, need)

    return Security(allowed, scopes=[need])


def _in_turn(need: Need) -> Any:
    async def running(request: Request, org: Annotated[Org, _in_org(need)]) -> AsyncIterator[Org]:
        async with request_turn(request, org, need):
            yield org

    return Depends(running, scope="function")  # The turn ends before the answer is sent.


def _caller(*needs: Need) -> Any:
    async def allowed(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Credential:
        caller = await identify(request)
        for need in needs:
            require(caller, need)
        return caller

    return Security(allowed, scopes=needs)


ReadOrg = Annotated[Org, _in_turn("read")]
ManageOrg = Annotated[Org, _in_turn("manage")]
AdminOrg = Annotated[Org, _in_turn("admin")]
WatchOrg = Annotated[Org, _in_org("read")]
"""Takes no turn, since a watcher waits for the poller and uses no thread."""
AnyKey = Annotated[Credential, _caller()]
Reader = Annotated[Credential, _caller("read")]
Admin = Annotated[Credential, _caller("admin")]
