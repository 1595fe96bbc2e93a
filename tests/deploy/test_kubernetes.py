"""The Kubernetes manifests: their rendered objects, and their commands run as local processes."""

import shutil

import pytest
import yaml

from tests.deploy.containers import ROOT, Container, run_tool
from tests.support.operations import run_json, wait_for_metric
from tests.support.policies import make_low_risk_transaction
from tests.support.services import wait_until


@pytest.fixture
def manifest_directory(tmp_path):
    return shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "kubernetes")


def build_manifests(manifest_directory):
    return list(yaml.safe_load_all(run_tool("kustomize", "build", manifest_directory)))


def get_object(objects, kind):
    (manifest,) = (manifest for manifest in objects if manifest["kind"] == kind)
    return manifest


def get_pod_template(objects, kind):
    spec = get_object(objects, kind)["spec"]
    return (spec["jobTemplate"]["spec"] if kind == "CronJob" else spec)["template"]


def test_selectors_match_only_the_worker_pods(manifest_directory):
    objects = build_manifests(manifest_directory)
    kinds = ("StatefulSet", "Deployment", "CronJob")
    labels = {kind: get_pod_template(objects, kind)["metadata"]["labels"] for kind in kinds}
    for manifest in objects:
        if manifest["kind"] in ("Service", "PodDisruptionBudget", "PodMonitor", "StatefulSet"):
            selector = manifest["spec"]["selector"].get("matchLabels", manifest["spec"]["selector"])
            selected_kinds = [kind for kind in kinds if selector.items() <= labels[kind].items()]
            assert selected_kinds == ["StatefulSet"]

    worker_metadata = get_object(objects, "StatefulSet")["metadata"]
    scaling = get_object(objects, "ScaledObject")["spec"]
    job = labels["StatefulSet"][get_object(objects, "PodMonitor")["spec"]["jobLabel"]]
    assert scaling["scaleTargetRef"]["name"] == worker_metadata["name"]
    label_matchers = f'namespace="{worker_metadata["namespace"]}", job="{job}"'
    assert label_matchers in scaling["triggers"][0]["metadata"]["query"]


def test_kube_prometheus_stack_selects_the_monitor_and_the_rules(manifest_directory):
    objects = build_manifests(manifest_directory)
    for kind in ("PodMonitor", "PrometheusRule"):
        assert get_object(objects, kind)["metadata"]["labels"]["release"] == "kube-prometheus-stack"
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert get_object(objects, "PrometheusRule")["spec"] == rules


def test_keda_does_not_read_missing_data_as_no_lag(manifest_directory):
    (trigger,) = get_object(build_manifests(manifest_directory), "ScaledObject")["spec"]["triggers"]
    assert trigger["metadata"]["ignoreNullValues"] == "false"


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment", "CronJob"])
def test_pods_have_a_security_context_and_resource_limits(manifest_directory, kind):
    pod_spec = get_pod_template(build_manifests(manifest_directory), kind)["spec"]
    assert pod_spec["securityContext"]["runAsNonRoot"]
    for container in [*pod_spec.get("initContainers", []), *pod_spec["containers"]]:
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert container["resources"]["limits"]["memory"]


def test_policy_file_is_applied_once_for_each_change_and_revert(manifest_directory, deployment):
    file = manifest_directory / "policy.toml"
    original = file.read_text()

    def create_container(kind):
        """Return the first container of `kind`, with its mounted files and environment."""
        objects = build_manifests(manifest_directory)
        config_maps = {
            manifest["metadata"]["name"]: manifest["data"]
            for manifest in objects
            if manifest["kind"] == "ConfigMap"
        }
        spec = get_pod_template(objects, kind)["spec"]
        container = [*spec.get("initContainers", []), *spec["containers"]][0]
        mount_directory = deployment.directory / "mounted"
        mount_directory.mkdir(exist_ok=True)
        for volume in spec["volumes"]:
            for name, text in config_maps.get(volume.get("configMap", {}).get("name"), {}).items():
                (mount_directory / name).write_text(text)
        variables = config_maps[container["envFrom"][0]["configMapRef"]["name"]] | {
            **{entry["name"]: entry.get("value", "pod-0") for entry in container.get("env", [])},
            "FRAUD_TRIAGE_NAME": deployment.name,
        }
        substitutions = {
            "kafka:9092": deployment.kafka.bootstrap,
            "redis://redis:6379": deployment.redis.url,
            "transactions.scored": deployment.input_topic,
            container["volumeMounts"][0]["mountPath"]: mount_directory,
        }
        command = [*container.get("command", ["fraud-triage"]), *container["args"]]
        return Container(command, variables, substitutions)

    def deploy_policy(text):
        previous_template = get_pod_template(build_manifests(manifest_directory), "Deployment")
        file.write_text(text)
        assert (
            get_pod_template(build_manifests(manifest_directory), "Deployment") != previous_template
        ), "Kubernetes would keep the old pod"
        create_container("Deployment").run()

    def get_active_review_limit():
        return run_json(deployment, "policy", "show")["policy"]["capacity"]["reviews"]

    create_container("Deployment").run()
    deploy_policy(original.replace("150", "200"))
    assert get_active_review_limit() == 200
    deploy_policy(original)
    assert get_active_review_limit() == 150

    manual_file = deployment.write_policy(original.replace("150", "7"))
    assert deployment.run_command("policy", "apply", manual_file).returncode == 0
    create_container("Deployment").run()  # Simulates a restart after an eviction.
    with create_container("StatefulSet") as worker:
        assert get_active_review_limit() == 7
        container = get_pod_template(build_manifests(manifest_directory), "StatefulSet")["spec"][
            "containers"
        ][0]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert worker.call("GET", container[probe]["httpGet"]["path"]).status == 200

        deploy_policy(original.replace("150", "200"))
        wait_for_metric(worker, "triage_capacity_reviews", 200)

        deployment.send([make_low_risk_transaction("tx-1")])
        deployment.wait_for("decisions", 1)
        create_container("CronJob").run()
        wait_until(
            lambda: worker.scrape_metrics().get_value("triage_model_checked_timestamp_seconds") > 0
        )
