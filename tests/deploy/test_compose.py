"""docker-compose.yml: its rendered configuration, and its commands run as local processes."""

import json
import shutil
import uuid

import pytest
import yaml

from tests.deploy.containers import ROOT, Container, run_tool
from tests.support.services import Redis, wait_until


@pytest.fixture
def project(tmp_path):
    """A copy of the Compose files, without the developer's .env."""
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    return tmp_path


def render_services(project, **shell_variables):
    arguments = ["-f", project / "docker-compose.yml", "config", "--format", "json"]
    return json.loads(run_tool("docker-compose", *arguments, **shell_variables))["services"]


def test_services_have_pinned_images_health_checks_and_loopback_ports(project):
    services = render_services(project)
    for name in ("kafka", "redis", "worker", "more-workers", "prometheus", "grafana"):
        assert services[name]["healthcheck"]["test"]
    for service in services.values():
        assert service["image"].partition(":")[2].count(".") == 2
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert not [name for name in service.get("environment", {}) if "PASSWORD" in name]
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or (project / volume["source"]).exists()


def test_env_file_points_all_but_the_simulation_at_another_kafka(project):
    variables = {"FRAUD_TRIAGE_KAFKA": "ours:9093", "FRAUD_TRIAGE_KAFKA_SASL_USERNAME": "triage"}
    lines = [f"{name}={value}" for name, value in variables.items()]
    (project / ".env").write_text("\n".join([*lines, "MORE_WORKERS=2"]))
    services = render_services(project)
    for name in ("worker", "more-workers", "policy", "monitor"):
        assert variables.items() <= services[name]["environment"].items()
    for name in ("topics", "traffic"):
        assert variables.items().isdisjoint(services[name]["environment"].items())
    assert services["more-workers"]["deploy"]["replicas"] == 2


def test_the_shell_overrides_neither_the_defaults_nor_the_env_file(project):
    def get_bootstrap():
        services = render_services(project, FRAUD_TRIAGE_KAFKA="localhost:9092")
        return services["worker"]["environment"]["FRAUD_TRIAGE_KAFKA"]

    assert get_bootstrap() == "kafka:19092"
    (project / ".env").write_text("FRAUD_TRIAGE_KAFKA=ours:9093")
    assert get_bootstrap() == "ours:9093"


@pytest.mark.parametrize("password", ["pa$word #1", "'a\"${b\\n="])
def test_secrets_file_values_are_literal(project, password):
    variable = "FRAUD_TRIAGE_KAFKA_SASL_PASSWORD"
    (project / "secrets.env").write_text(f"{variable}={password}\n")
    services = render_services(project)
    for name in ("worker", "more-workers", "policy", "monitor"):
        # `config` prints a Compose file, in which $$ is a literal $.
        assert services[name]["environment"][variable] == password.replace("$", "$$")
    assert variable not in services["traffic"]["environment"]


def test_grafana_checks_for_no_updates(project):
    variables = render_services(project)["grafana"]["environment"]
    assert [value for name, value in variables.items() if "UPDATE" in name] == ["false"] * 3


def test_prometheus_accepts_its_configuration_and_scrapes_the_workers(project):
    file = project / "deploy/prometheus/prometheus.yml"
    assert "1 rule files found" in run_tool("promtool", "check", "config", file)
    (job,) = yaml.safe_load(file.read_text())["scrape_configs"]
    hosts = [*job["static_configs"][0]["targets"], *job["dns_sd_configs"][0]["names"]]
    services = render_services(project)
    assert [services[host.partition(":")[0]]["command"][0] for host in hosts] == ["run", "run"]


def test_compose_commands_decide_traffic_and_apply_policy_changes(project, kafka):
    services = render_services(project)
    name = f"demo-{uuid.uuid4().hex[:8]}"
    with Redis(*services["redis"]["command"][1:]) as redis:
        substitutions = {
            "kafka:19092": kafka.bootstrap,
            "redis://redis:6379": redis.url,
            "demo": name,
            "/etc/fraud-triage": project / "deploy/compose",
            "/data": project,
        }

        def create_container(service, *arguments):
            definition = services[service]
            entrypoint = definition.get("entrypoint") or ["fraud-triage"]
            command = [*entrypoint, *definition["command"], *arguments]
            return Container(command, definition["environment"], substitutions)

        create_container("topics", "--name", "demo").run()
        with (
            create_container("worker") as worker,
            create_container("traffic", "--name", "demo") as traffic,
        ):
            healthcheck = [
                part.replace("8300", str(worker.port))
                for part in services["worker"]["healthcheck"]["test"]
            ]
            Container(healthcheck[1:], {}, {}).run()

            def get_metric(name, **labels):
                return worker.scrape_metrics().get_value(name, **labels)

            traffic.wait_until(lambda: get_metric("triage_decisions_total", action="approve") > 30)
            assert get_metric("triage_capacity_reviews") == 600

            policy = project / "deploy/compose/policy.toml"
            policy.write_text(policy.read_text().replace("reviews = 600", "reviews = 900000"))
            create_container("policy").run()
            wait_until(lambda: get_metric("triage_capacity_reviews") == 900_000)
            traffic.wait_until(lambda: get_metric("triage_verdicts_total", result="closed") > 0)

            with create_container("monitor") as monitor:
                monitor.wait_until(lambda: get_metric("triage_model_checked_timestamp_seconds") > 0)
            assert traffic.stop() == 0
            assert "simulated transactions were decided" in traffic.read_log()
    kafka.delete_topics([topic for topic in kafka.list_topics() if topic.startswith(name)])


def test_traffic_command_rejects_a_deployment_that_is_not_a_demo(deployment):
    rejection = deployment.run_command("traffic", "--kafka", deployment.kafka.bootstrap)
    assert rejection.returncode == 2
    assert "must start with demo" in rejection.stderr
