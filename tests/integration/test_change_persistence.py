"""A change that a command has confirmed survives the loss of Redis and of every worker."""

from tests.support.operations import run_json
from tests.support.policies import make_policy_toml
from tests.support.services import Deployment, Redis, wait_until
from worker.config import persistence
from worker.config.persistence import PersistedEntries, PersistenceReporter
from worker.config.replicated_map import Put, ReplicatedMap
from worker.redis.client import RedisClient


def test_command_returns_only_after_its_change_is_in_kafka(kafka):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        deployment.write_policy(make_policy_toml(reviews=100))
        worker = deployment.start_worker()
        client = redis.create_client()
        wait_until(lambda: client.hexists(f"{{{deployment.name}}}:meta", "persisted_revision"))
        result = deployment.run_command("capacity", "set", 7)
        worker.kill()
        client.flushall()
        assert (result.returncode, result.stderr) == (0, "")
        worker.start()
        assert run_json(deployment, "capacity", "show")["reviews"] == 7


def test_change_is_rewritten_after_a_redis_flush_and_reports_a_timeout(monkeypatch):
    with Redis() as redis:
        redis_client = RedisClient(redis.url, "triage", timeout_s=60)
        timeouts = []
        worker_config_map = ReplicatedMap(redis_client)
        worker_config_map.sync()
        PersistenceReporter(worker_config_map).report_revision()
        config_map = PersistedEntries(
            redis_client, bool, lambda: True, lambda: timeouts.append(True)
        )
        sync_if_changed = config_map.sync_if_changed

        def flush_and_sync():
            redis_client.redis.flushall()
            sync_if_changed()

        monkeypatch.setattr(config_map, "sync_if_changed", flush_and_sync)
        monkeypatch.setattr(persistence, "PERSISTENCE_TIMEOUT_S", 0.5)
        config_map.update(lambda _: {"key": Put("value")})
        worker_config_map.sync()
        assert (worker_config_map.get("key", str), timeouts) == ("value", [True])
