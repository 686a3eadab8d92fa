"""Every route that the OpenAPI document lists, with the wrong keys and with generated input."""

import re
from collections import Counter

import httpx
import hypothesis
import hypothesis.strategies as st
import pytest
import requests
import schemathesis
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.support.api import client_of, device_path, new_key, new_org, ok
from tests.support.deployment import eventually

OPEN = {"/healthz", "/readyz", "/metrics"}
SCOPES = ("read", "write", "manage")
QUICK = hypothesis.settings(
    max_examples=8,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate],
    suppress_health_check=list(hypothesis.HealthCheck),
)
TAKES_ANY_INPUT = set()
"""The operations for which no wrong input can be generated."""
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def document(stack, api):
    return ok(api.get(f"{stack.server.url}/openapi.json"))


def may_call(method, path):
    """The scopes that the manual allows, worked out without the server's own word for it."""
    if path == "/api/v1/me":
        return set(SCOPES)
    if path == "/api/v1/status" or (method, path) in [
        ("post", "/api/v1/orgs"),
        ("patch", "/api/v1/orgs/{org}"),
    ]:
        return set()
    if method == "post" and path.endswith(("/telemetry", "/attributes")):
        return {"write", "manage"}
    only_reads = method == "get" or path.endswith("/flows/{name}/test")
    return {"read", "manage"} if only_reads and "/api-keys" not in path else {"manage"}


def test_each_route_admits_only_its_own_keys(stack, api, document):
    org, other = new_org(api), new_org(api)
    keys = {scope: new_key(api, org, scope) for scope in SCOPES}
    stranger, token = (
        new_key(api, other, "manage"),
        ok(api.post(f"{device_path(org, 'held')}/token"))["token"],
    )
    assert set(document["paths"]) > OPEN
    with httpx.Client(base_url=stack.server.url, trust_env=False, timeout=60) as client:

        def status(method, path, key):
            filled = re.sub(r"\{\w+\}", "1", path.replace("{org}", org).replace("{token}", key or "none"))
            with client.stream(
                method, filled, headers={"Authorization": f"Bearer {key}"} if key else {}
            ) as answer:
                return answer.status_code

        for path in document["paths"].keys() - OPEN:
            for method, operation in document["paths"][path].items():
                if "{token}" in path:
                    expected = dict.fromkeys([None, keys["manage"], stack.variables["api_key"]], 401)
                else:
                    assert operation["security"], (method, path)
                    allowed = may_call(method, path)
                    expected = dict.fromkeys([None, "wrong", token], 401)
                    expected |= {keys[scope]: 403 for scope in SCOPES if scope not in allowed}
                    expected |= {stranger: 403} if "{org}" in path else {}
                    for scope in allowed:
                        assert status(method, path, keys[scope]) not in (401, 403, 500), (method, path, scope)
                assert {key: status(method, path, key) for key in expected} == expected, (method, path)


def test_a_change_through_one_process_governs_another(stack, api):
    second = stack.start_api()
    org = new_org(api)
    made, path = ok(api.post(f"/orgs/{org}/api-keys", json={"scope": "manage"})), device_path(org, "d")
    with client_of(second, made["key"]) as elsewhere:

        def sends(token):
            return elsewhere.post(f"/{token}/telemetry?wait=true", json={"a": 1}).status_code

        first = ok(api.post(f"{path}/token"))["token"]
        assert sends(first) == 200
        token = ok(api.post(f"{path}/token"))["token"]
        assert sends(token) == 200
        eventually(lambda: sends(first) == 401, 10, "the replaced token to stop working")
        assert ok(elsewhere.get(f"{path}/latest"))["a"]["value"] == 1

        ok(api.delete(path))
        eventually(lambda: elsewhere.get(f"{path}/latest").status_code == 404, 10, "the device to vanish")
        assert sends(token) == 401

        assert [each["id"] for each in ok(elsewhere.get(f"/orgs/{org}/api-keys"))["api_keys"]] == [made["id"]]
        ok(api.delete(f"/orgs/{org}/api-keys/{made['id']}"), 204)
        ok(api.get(f"/orgs/{org}", headers=elsewhere.headers), 401)
        eventually(lambda: elsewhere.get(f"/orgs/{org}").status_code == 401, 10, "the key to stop working")

        said = elsewhere.get(f"/{token}/misspelt").text + elsewhere.get(f"{second.url}/metrics").text
    route = "/api/v1/{token}/telemetry"
    assert second.metric("tidemark_http_requests_total", route=route, method="POST", status="401") == 2
    assert second.stop() == 0
    said += second.log + stack.server.log + str(stack.rows("SELECT * FROM credentials"))
    assert [
        secret for secret in (first, token, made["key"], stack.variables["api_key"]) if secret in said
    ] == []


def test_schemathesis_gets_only_the_answers_that_the_document_promises(stack, api, document):
    org = new_org(api)
    path = device_path(org, "d")
    ok(api.post(f"{path}/telemetry?wait=true", json={"a": 1, "b": "text"}))
    token = ok(api.post(f"{device_path(org, 'held')}/token"))["token"]
    real = {"org": org, "device": "d", "token": token, "name": "root"}
    operations = [each.ok() for each in schemathesis.openapi.from_dict(document).get_all_operations()]
    # Reads go first, while there is something to read.
    operations.sort(key=lambda operation: ["get", "post", "put", "patch", "delete"].index(operation.method))

    made, unsatisfiable = Counter(), set()
    with requests.Session() as session:
        session.trust_env = False

        def call(case, invented):
            made[operation.label, mode] += 1
            case.path_parameters |= {
                name: real[name] for name in case.path_parameters.keys() & real.keys() - {invented}
            }
            request = case.as_transport_kwargs(stack.server.url)
            request["headers"] = dict(request["headers"]) | {"Authorization": api.headers["Authorization"]}
            with session.request(**request, stream=True, timeout=60) as answer:
                if "event-stream" not in answer.headers.get("Content-Type", ""):
                    case.validate_response(answer, checks=CHECKS)

        for operation in operations:
            has_input = operation.body or operation.query
            for mode in list(GenerationMode) if has_input else [GenerationMode.POSITIVE]:
                cases = operation.as_strategy(generation_mode=mode)
                test = hypothesis.given(cases, st.sampled_from([None, None, None, *real]))(call)
                try:
                    hypothesis.seed(4)(QUICK(test))()
                except hypothesis.errors.Unsatisfiable:
                    unsatisfiable.add((operation.label, mode))
                else:
                    assert made[operation.label, mode] > 0, (operation.label, mode)

    assert len(operations) == sum(map(len, document["paths"].values()))
    assert unsatisfiable == {(label, GenerationMode.NEGATIVE) for label in TAKES_ANY_INPUT}


def test_every_route_refuses_a_parameter_that_it_does_not_know(stack, api, document):
    org = new_org(api)
    path = device_path(org, "kept")
    ok(api.post(f"{path}/telemetry?wait=true", json={"a": 1}))
    token = ok(api.post(f"{path}/token"))["token"]
    routes = [(method, route) for route, methods in document["paths"].items() for method in methods]
    for method, route in [*routes, ("get", "/"), ("get", "/openapi.json")]:
        filled = route.format(org=org, device="kept", token=token, name="root", version=0, id=1)
        body = {"a": 2} if "{token}" in route and method == "post" else None
        with api.stream(method, f"{stack.server.url}{filled}?colour=red", json=body) as answer:
            assert answer.status_code == (200 if "{token}" in route else 400), (method, route)
            assert ("`colour` is not a parameter" in answer.read().decode()) == ("{token}" not in route)

    for refused, cause in (
        (api.delete(f"{path}?key=a&from=1&to=2"), "`key` is not a parameter of this call, which takes none"),
        (api.request("DELETE", path, json={"key": "a"}), "takes no body"),
        (api.get(f"/orgs/{org}/devices?online=false"), "which takes `search`, `limit`, `cursor`"),
        (api.get(f"/orgs/{org}/usage?device=x"), "`device`"),
        (api.get(f"{path}/history?fill=previous"), "`fill`"),
        (api.get(f"{path}/history?from=1&from=2"), "`from` is given 2 times"),
    ):
        assert cause in ok(refused, 400)["error"]["message"]
    assert list(ok(api.get(f"{path}/latest"))) == ["a"]
