"""Two Redis servers accept writes for one deployment."""

import json

from tests.faults.harness import FaultHarness
from tests.support.policies import select_review_records
from tests.support.redis_topologies import DelayedRedis
from tests.support.services import Redis, wait_until

LIMIT = 30


def test_two_primaries_do_not_each_fill_the_window(kafka):
    with (
        DelayedRedis() as endpoint,
        Redis(config=f"replicaof 127.0.0.1 {endpoint.server.port}") as replica,
        FaultHarness(kafka, endpoint.server) as harness,
    ):
        primary = endpoint.server
        primary.create_client().config_set("repl-diskless-sync-delay", 0)
        harness.set_limit(LIMIT)
        workers = [
            harness.start_worker(wait=False, redis=server.url) for server in (primary, endpoint)
        ]
        harness.wait_for_assignment(workers)
        harness.open_cases(4)
        wait_until(lambda: replica.create_client().zcard(f"{{{harness.name}}}:slots") >= 4)

        replica.create_client().replicaof("NO", "ONE")
        endpoint.server = replica
        primary.create_client().client_kill_filter(_type="normal")
        harness.wait_for_decisions(harness.send_transactions(2 * LIMIT))
        wait_until(lambda: "are using another Redis" in workers[0].read_log())
        wait_until(
            lambda: "capacity" in harness.wait_for_reasons(harness.send_transactions(2 * LIMIT))
        )
        assert 4 < len(select_review_records(harness.read("decisions"))) <= LIMIT
        assert not harness.finish().violations


def test_batch_is_aborted_if_the_binding_changes_after_its_slots_were_allocated(
    kafka, redis_server
):
    """The slots stay valid in Redis, so only the check of NAME.state can abort the batch."""
    with FaultHarness(kafka, redis_server, partitions=1) as harness:
        worker = harness.launch_worker()
        harness.open_cases(1)
        binding = next(record.value for record in harness.read("state") if record.key == b"binding")
        harness.enable_failpoint("batch written", "hold")
        ids = harness.send_transactions(1)
        harness.wait_for_failpoint()
        end_offset = kafka.fetch_committed_ends(harness.get_topic("reviews"), 1)[0]
        other_binding = json.loads(binding) | {"redis_id": "other@server"}
        harness.send_to("state", [other_binding, binding], key="binding")
        harness.release_failpoint()
        harness.wait_for_decisions(ids)
        harness.open_cases(1)
        # The aborted case and its abort marker occupy the two offsets from `end_offset`.
        offsets = {record.offset for record in harness.read("reviews")}
        assert end_offset not in offsets and max(offsets) > end_offset + 1, worker.read_log()
