"""A policy that is larger than one Kafka message."""

import random

from tests.support.operations import run_json
from tests.support.policies import PRICES, make_review_transaction
from tests.support.services import wait_until


def test_large_policy_round_trips_and_survives_a_wiped_redis(deployment):
    generator = random.Random(1)
    names = [generator.randbytes(125).hex() for _ in range(8000)]  # 1 MB even if compressed.
    segments = "".join(
        f"[costs.segments.{name}]\nfalse_positive = {{ fixed = {index}, rate = 0.5 }}\n"
        for index, name in enumerate(names)
    )
    worker = deployment.start_worker()
    path = deployment.write_policy(PRICES + segments, "large.toml")
    version = run_json(deployment, "policy", "apply", path)["version"]
    wait_until(lambda: f"policy {version} is active" in worker.read_log())
    assert worker.stop() == 0

    client = deployment.redis.create_client()
    assert client.hexists(f"{{{deployment.name}}}:state", f"policy-part:{version}:2")
    client.unlink(*client.keys(f"{{{deployment.name}}}:*"))
    worker.start()
    deployment.send([make_review_transaction("tx-1", amount=100, segment=names[-1])])
    (decision,) = deployment.wait_for("decisions", 1)
    assert (decision["policy_version"], decision["cost_fp"]) == (version, 7999 + 0.5 * 100)

    path = deployment.write_policy(deployment.run_command("policy", "show").stdout, "shown.toml")
    assert run_json(deployment, "policy", "apply", path) == {"version": version, "changed": False}
