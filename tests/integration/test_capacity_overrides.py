"""Capacity overrides add slots in Redis without using up the policy's slots."""

import time

from tests.support.operations import (
    apply_policy,
    connect_config_map,
    create_token,
    run_json,
    start_shadow,
    wait_for_metric,
    wait_for_shadow_status,
)
from tests.support.policies import make_policy_toml, make_review_transaction, select_review_records
from tests.support.services import Deployment, Redis, wait_until
from tests.support.slot_counters import RecordingSlotCounter
from tests.support.streams import allocate_stream, make_override, make_policy, simulate_traffic
from triage.capacity.schedule import Schedule
from triage.durations import HOUR_MS
from worker.capacity.reservations import SlotReconciler
from worker.cases.index import CaseIndex
from worker.config.replicated_map import Put


def wait_for_gauges(workers, **expected):
    for worker in workers:
        for name, value in expected.items():
            wait_for_metric(worker, f"triage_capacity_{name}", value)


def count_new_reviews(deployment, row_count):
    start = len(deployment.read("decisions"))
    deployment.send(make_review_transaction(f"tx-{start + index}") for index in range(row_count))
    return len(select_review_records(deployment.wait_for("decisions", start + row_count)[start:]))


def test_extra_slot_survives_a_retry_and_is_released_without_a_case(redis_server):
    policy = make_policy('reviews = 2\nrank_by = "arrival"')
    counter = RecordingSlotCounter(redis_server, lease_ms=1)
    stream = simulate_traffic(1, [0, 10])
    override = make_override(5, 0, 23)
    allocate_stream(
        stream[:8],
        policy,
        now_ms=override.start_ms + 20 * HOUR_MS,
        overrides=[override],
        counter=counter,
    )
    ((requests, ids, first_result),) = counter.calls
    retry_result = counter.slots.allocate(requests, ids, "basis", 0, 1)
    assert (
        first_result.extra.tolist()
        == retry_result.extra.tolist()
        == [False] * 2 + [True] * 3 + [False] * 3
    )

    reconciler = SlotReconciler(
        counter.redis_client, CaseIndex(), lambda: True, lambda: override.end_ms
    )
    window = Schedule.from_policy(policy).get_window(override.start_ms)
    wait_until(lambda: reconciler.reconcile_slots() or counter.slots.fetch_count(window) == 0)
    assert counter.slots.fetch_usage(window, window.start_ms).extra_count == 0


def test_policy_slots_survive_an_override_a_restart_and_a_flushed_redis(kafka):
    with Redis() as redis, Deployment(kafka, redis, partitions=2) as deployment:
        deployment.write_policy(make_policy_toml(reviews=3))
        workers = [deployment.start_worker(wait=False) for _ in range(2)]
        for worker in workers:
            worker.wait_ready()
        token = create_token(deployment, "lead", "admin")

        def call_capacity_api(method, body=None):
            response = workers[0].call(method, "/api/capacity", body, token=token)
            assert response.status == 200, response.text
            return response.json

        assert count_new_reviews(deployment, 10) == 3

        # Repeating the override adds nothing.
        for expected_count in (5, 0):
            call_capacity_api("PUT", {"reviews": 8, "until": "10m"})
            wait_for_gauges(workers, reviews=8)
            assert count_new_reviews(deployment, 10) == expected_count
        run_json(deployment, "capacity", "set", "8", "--until", "1s")
        wait_for_gauges(workers, reviews=3, used=3, overridden=0)
        assert "5 more cases" in deployment.run_command("capacity", "show").stdout

        # The policy's slots do not include the 5 extra ones, so 4 of its 7 are free.
        apply_policy(deployment, workers[0], make_policy_toml(reviews=7))
        wait_for_gauges(workers, reviews=7)
        for worker in workers:
            worker.stop()
        redis.create_client().flushall()
        workers = [deployment.start_worker()]
        wait_for_gauges(workers, reviews=7, used=3)
        status = call_capacity_api("GET")
        assert (status["reviews"], status["used"], status["opened"]) == (7, 3, 8)
        assert count_new_reviews(deployment, 10) == 4

        status = run_json(deployment, "capacity", "set", "9", "--until", "10m")
        assert (status["used"], status["extra_left"]) == (7, 2)
        wait_for_gauges(workers, reviews=9, used=7)
        assert count_new_reviews(deployment, 10) == 2


def test_shadow_and_dry_run_apply_an_override_stored_by_release_0_1(deployment):
    deployment.write_policy(make_policy_toml(reviews=4))
    workers = [deployment.start_worker()]
    stored_override = {"reviews": 10, "until_ms": int(time.time() * 1000) + HOUR_MS}
    connect_config_map(deployment).update(lambda _: {"capacity": Put(stored_override)})
    wait_for_gauges(workers, reviews=10)
    assert count_new_reviews(deployment, 7) == 7

    start_shadow(deployment, workers, make_policy_toml(reviews=8))
    assert count_new_reviews(deployment, 10) == 3
    decided_s = time.monotonic()
    status = wait_for_shadow_status(deployment, compared_count=10)
    assert sum(row["review"] for row in status["actions"].values()) == 3

    run_json(deployment, "capacity", "clear")
    wait_for_gauges(workers, reviews=4, used=4)

    def count_previewed_reviews(*options):
        preview = run_json(deployment, "capacity", "set", "15", "--dry-run", *options)
        return preview["after"]["reviews"]

    wait_until(lambda: count_previewed_reviews() == 15)
    wait_until(lambda: time.monotonic() > decided_s + 1)  # The last second then has one case.
    deployment.send([make_review_transaction("latest")])
    wait_until(lambda: count_previewed_reviews("--until", "1s") == 4 + 1)
