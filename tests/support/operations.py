"""Operations on a test `Deployment`. Setup steps run in process, which is faster than the CLI."""

import json

from tests.support.waiting import wait_until
from triage.policy.loading import load_policy
from worker.config import policies, shadow, tokens
from worker.config.replicated_map import ReplicatedMap
from worker.redis.client import RedisClient


def get_kafka_flags(deployment):
    return ["--kafka", deployment.kafka.bootstrap, "--name", deployment.name]


def run_checked(deployment, *arguments, **options):
    """Run a CLI command on `deployment`, assert that it succeeds, and return its stdout."""
    result = deployment.run_command(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_json(deployment, *arguments, **options):
    return json.loads(run_checked(deployment, *arguments, "--json", **options))


def run_until_refused(deployment, *arguments, **options):
    """Start a worker that must exit with status 1 and no traceback, and return its log."""
    worker = deployment.start_worker(*arguments, wait=False, **options)
    assert worker.wait(120) == 1
    assert "Traceback" not in worker.read_log()
    return worker.read_log()


def wait_for_metric(worker, name, expected, **labels):
    def assert_value():
        actual = worker.scrape_metrics().get_value(name, **labels)
        assert actual == expected, f"{name} with labels {labels} is {actual}, expected {expected}"
        return True

    wait_until(assert_value)


def wait_for_shadow_status(deployment, compared_count):
    """Return the output of `shadow show`, once it covers `compared_count` transactions."""

    def fetch_status():
        status = run_json(deployment, "shadow", "show")
        assert status["compared"] == compared_count
        return status

    return wait_until(fetch_status, interval=0.5)


def connect_config_map(deployment, redis=None):
    """Return the configuration of `deployment` on `redis`, by default its own server."""
    return ReplicatedMap(RedisClient((redis or deployment.redis).url, deployment.name, 60))


def create_token(deployment, actor, role, redis=None):
    return tokens.create_token(connect_config_map(deployment, redis), actor, role, "test")


def apply_policy(deployment, worker, policy_toml):
    """Write `policy_toml` to the policy file, apply it, and wait until `worker` uses it."""
    policy = load_policy(deployment.write_policy(policy_toml))
    policies.apply_policy(connect_config_map(deployment), policy, "test", None)
    wait_for_metric(worker, "triage_policy_info", 1, version=policy.version)


def start_shadow(deployment, workers, policy_toml):
    """Start `policy_toml` as the shadow policy, and wait until all `workers` evaluate it."""
    policy = load_policy(deployment.write_policy(policy_toml, "shadow.toml"))
    shadow.start_shadow(connect_config_map(deployment), policy, "test", None)
    for worker in workers:
        wait_for_metric(worker, "triage_shadow_info", 1)
