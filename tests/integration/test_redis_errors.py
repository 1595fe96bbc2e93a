"""Which Redis errors stop a starting worker, and which count as an outage."""

import re
from pathlib import Path

import pytest

from tests.support import security
from tests.support.redis_topologies import RedisCluster, SentinelRedis
from tests.support.services import Redis, reserve_port, wait_until
from worker.redis.address import RedisAddress
from worker.redis.client import REDIS_ERRORS, RedisClient, is_configuration_error


def classify_error(url):
    with pytest.raises(REDIS_ERRORS) as error:
        RedisAddress(url).create_client(timeout_s=5).ping()
    return "configuration" if is_configuration_error(error.value) else "outage"


def test_tls_failure_is_a_configuration_error_and_a_closed_port_is_an_outage(tmp_path):
    security.write_certificates(tmp_path)
    tls_port = reserve_port()
    closed_port = reserve_port()
    config = (
        f"tls-port {tls_port}\ntls-auth-clients no\ntls-ca-cert-file {tmp_path}/ca.pem\n"
        f"tls-cert-file {tmp_path}/server.pem\ntls-key-file {tmp_path}/server.pem"
    )
    query = f"?ssl_ca_certs={tmp_path}/other-ca.pem"
    with Redis(config=config):
        for url in ("rediss://127.0.0.1:{}", "rediss+sentinel://127.0.0.1:{}/primary"):
            assert classify_error(url.format(tls_port) + query) == "configuration"
            assert classify_error(url.format(closed_port) + query) == "outage"


def get_error_message(url, name="triage"):
    client = RedisClient(url, name, timeout_s=60)
    with pytest.raises(REDIS_ERRORS) as error:
        client.redis.hget(client.keys.meta, "format")
    assert is_configuration_error(error.value)
    return str(client.build_error(error.value))


def test_sentinel_accepts_an_acl_user():
    with SentinelRedis() as redis:
        sentinel = redis.sentinel.create_client()
        sentinel.execute_command("ACL SETUSER watcher on >s3cret +sentinel|masters +ping")
        sentinel.execute_command("ACL SETUSER default off")
        url = f"{redis.url}?sentinel_username=watcher&sentinel_password=s3cret"
        assert RedisClient(url, "triage", timeout_s=60).redis.set("key", 1)
        for invalid_url in (redis.url, f"{url}-wrong"):
            message = get_error_message(invalid_url)
            assert "sentinel_username" in message
            assert "s3cret" not in message


def test_cluster_that_forbids_info_is_used_or_names_the_missing_grants():
    with RedisCluster() as redis:
        for node in redis.nodes:
            node.create_client().execute_command("ACL SETUSER default -info")
        client = RedisClient(redis.url, "a", timeout_s=60)  # The slot of {a} is on the last node.
        assert client.redis.hset(client.keys.meta, "format", 1)
        assert "grant +info" in client.check_settings()[0]
        redis.nodes[0].create_client().execute_command("ACL SETUSER default -cluster")
        assert "is a Cluster that forbids INFO" in get_error_message(redis.url, "a")


def test_any_exception_in_the_client_is_an_outage(redis_server):
    client = RedisClient(redis_server.url, "triage", timeout_s=60)
    client.mark_ready()
    assert client.try_call(lambda: client.call_client(lambda _: {}["node"])) is None
    assert not client.is_up
    assert client.redis.ping()


def test_documented_acl_suffices_on_a_cluster_while_a_slot_moves():
    manual = (Path(__file__).parents[2] / "docs" / "engineer.md").read_text()
    rule = re.search(r"^ACL SETUSER triage .+$", manual, re.M)[0].replace("NAME", "a")
    grants = re.search(r"Cluster also needs `(.+?)`", manual)[1]
    with RedisCluster() as redis:
        clients = [node.create_client() for node in redis.nodes]
        for node in clients:
            node.execute_command(f"{rule} {grants}")
        target, _, source = clients  # The slot of {a} is on the last node.
        wait_until(lambda: len(target.cluster("NODES")) == len(source.cluster("NODES")) == 3)
        slot = source.cluster("KEYSLOT", "a")
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.cluster("MYID"))
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.cluster("MYID"))
        client = RedisClient(redis.url.replace("//", "//triage:PASSWORD@"), "a", timeout_s=60)
        assert client.redis.hset(client.keys.meta, "format", 1)
        assert target.dbsize() == 1
