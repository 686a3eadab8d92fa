"""The HTTP API of a deployment, and clients of it."""

import uuid
from urllib.parse import quote

import httpx
import pytest


def client_of(service, key=None):
    """Its paths start after /api/v1."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(base_url=f"{service.url}/api/v1", headers=headers, timeout=60, trust_env=False)


def device_path(org, device):
    return f"/orgs/{org}/devices/{quote(device, safe='').replace('.', '%2E')}"


def ok(response, status=None):
    """The JSON of an answer that must be a success, or have this status."""
    assert response.status_code == status if status else response.is_success, response.text
    return response.json() if response.content else None


def new_org(api, **plan):
    return ok(api.post("/orgs", json={"id": f"org-{uuid.uuid4().hex[:8]}", **plan}))["id"]


def new_key(api, org, scope):
    return ok(api.post(f"/orgs/{org}/api-keys", json={"scope": scope}))["key"]


@pytest.fixture(scope="module")
def api(stack):
    """The admin's client of `stack.server`, which `stack.run` reaches too."""
    stack.server = stack.start_api()
    with client_of(stack.server, stack.variables["api_key"]) as client:
        yield client
