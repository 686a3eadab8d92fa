"""The Kubernetes manifests and the Compose file, as far as they can be tried without a cluster or Docker."""

import subprocess
import uuid
from functools import cache
from importlib.metadata import version

import httpx
import kubernetes_validate
import pytest
import yaml
from confluent_kafka import ConsumerGroupTopicPartitions

from pipeline.local.ports import HOST, free_port
from pipeline.settings import PREFIX, Settings
from tests.operations.reference import ROOT
from tests.support.deployment import eventually
from tests.support.system import need

OPERATORS_KINDS = {"ScaledObject", "PodMonitor"}


@cache
def built(folder="production"):
    done = subprocess.run([need("kustomize"), "build", ROOT / "k8s" / folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def of_kind(*kinds):
    return [resource for resource in built() if resource["kind"] in kinds]


def pods():
    return {each["metadata"]["name"]: each["spec"]["template"] for each in of_kind("Job", "Deployment")}


def variables_of(container, secrets):
    """As the kubelet would set them, on a pod whose address is loopback."""
    sources = secrets | {each["metadata"]["name"]: each["data"] for each in of_kind("ConfigMap")}
    variables = {}
    for source in container["envFrom"]:
        (reference,) = source.values()
        variables |= sources[reference["name"]]
    for entry in container.get("env", []):
        match entry:
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                variables[entry["name"]] = HOST
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                variables[entry["name"]] = secrets[name][key]
            case _:
                variables[entry["name"]] = entry["value"]
    return variables


@pytest.mark.parametrize("release", ["1.31", "1.37"])
@pytest.mark.parametrize("folder", ["base", "production"])
def test_manifests_meet_kubernetes_schemas(folder, release):
    for resource in built(folder):
        if resource["kind"] not in OPERATORS_KINDS:
            kubernetes_validate.validate(resource, release, strict=True)


def test_every_pod_is_restricted_and_no_secret_is_written_down():
    assert pods().keys() == {"tidemark-migrate", "tidemark-worker", "tidemark-api"}
    assert not of_kind("Secret")
    for pod in pods().values():
        (container,), context = pod["spec"]["containers"], pod["spec"]["securityContext"]
        assert (context["runAsNonRoot"], context["seccompProfile"]["type"]) == (True, "RuntimeDefault")
        assert f"\nUSER {context['runAsUser']}:" in (ROOT / "infra/Dockerfile").read_text()
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert container["image"].endswith(f"/tidemark:{version('tidemark')}")


def test_selectors_find_their_pods():
    def selected(labels):
        return {name for name, pod in pods().items() if labels.items() <= pod["metadata"]["labels"].items()}

    for resource in of_kind("Deployment", "Service", "PodDisruptionBudget"):
        selector = resource["spec"]["selector"]
        assert selected(selector.get("matchLabels", selector)) == {resource["metadata"]["name"]}
    (monitor,) = of_kind("PodMonitor")
    assert selected(monitor["spec"]["selector"]["matchLabels"]) >= {"tidemark-worker", "tidemark-api"}


def test_containers_start_with_their_own_variables(deployment, clickhouse_server):
    """Only addresses are changed, and the namespace that keeps this store apart from other tests'."""
    name, key, services = f"t{uuid.uuid4().hex[:12]}", uuid.uuid4().hex, {}
    secrets = {
        "tidemark-engines": {"TIDEMARK_CLICKHOUSE": clickhouse_server.url_for(name)},
        "tidemark-admin": {"TIDEMARK_API_KEY": key},
    }
    kafka, deployment.variables = deployment.variables["kafka"], {"namespace": name}
    for role in ("migrate", "worker", "api"):
        (container,), port = pods()[f"tidemark-{role}"]["spec"]["containers"], free_port()
        ports = {each["name"]: str(each["containerPort"]) for each in container.get("ports", [])}
        variables = variables_of(container, secrets)
        local = {"0.0.0.0": HOST, variables["TIDEMARK_KAFKA"]: kafka, ports.get("http"): str(port)}
        arguments = [local.get(each, each) for each in container["args"]]
        settings = {
            each.removeprefix(PREFIX).lower(): local.get(value, value) for each, value in variables.items()
        }
        if role == "migrate":
            assert deployment.run(*arguments, **settings).returncode == 0
            continue
        assert {*arguments, *settings.values()} >= {HOST, str(port)}
        services[role] = service = deployment.start(["-m", "pipeline", *arguments], port, **settings)
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            assert request["port"] == "http"
            httpx.get(service.url + request["path"], trust_env=False).raise_for_status()

    device = f"{services['api'].url}/api/v1/orgs/default/devices/pump"
    with httpx.Client(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=60) as api:
        api.post(f"{device}/telemetry?wait=true", json={"flow": 4.5}).raise_for_status()
        assert api.get(f"{device}/recent").json()["flow"][0]["value"] == 4.5
    advertised = deployment.rows(
        f"SELECT DISTINCT body FROM {name}.control_records FINAL WHERE kind = 'owner'"
    )
    assert advertised == [{"body": services["worker"].url}]

    (scaling,) = (each["spec"] for each in of_kind("ScaledObject"))
    trigger = {
        at: value.replace("tidemark", name) for at, value in scaling["triggers"][0]["metadata"].items()
    }

    def mirrored():
        asked = deployment.admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(trigger["consumerGroup"])]
        )
        places = asked[trigger["consumerGroup"]].result().topic_partitions
        return sorted(place.offset for place in places if place.topic == trigger["topic"])

    eventually(lambda: mirrored() == [0] * (scaling["maxReplicaCount"] - 1) + [1])


def test_compose_names_real_settings_and_the_ports_that_prometheus_scrapes():
    services = yaml.safe_load((ROOT / "infra/compose.yaml").read_text())["services"]
    given = {name for role in ("migrate", "worker", "api") for name in services[role]["environment"]}
    assert given <= {PREFIX + name.upper() for name in Settings.model_fields}
    jobs = yaml.safe_load((ROOT / "infra/prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert {found["names"][0]: found["port"] for job in jobs for found in job["dns_sd_configs"]} == {
        "worker": services["worker"]["environment"]["TIDEMARK_WORKER_PORT"],
        "api": int(services["api"]["command"][-1]),
    }
