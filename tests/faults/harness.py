"""A deployment with failpoints, generated traffic and a verifier that consumes its topics."""

import itertools
import json
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from tests.faults.traffic import Traffic
from tests.faults.verifier import Limit, Verifier
from tests.support.policies import (
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.services import Deployment, Reader, wait_until

LAUNCHER = Path(__file__).with_name("launcher.py")
WAIT_TIMEOUT_S = 180
DAY_S = 86_400


class FaultHarness(Deployment):
    """`short_timeouts` shortens outages and session timeouts, which invalidates `recovery_s`."""

    def __init__(self, kafka, redis, partitions=2, short_timeouts=False):
        super().__init__(kafka, redis, partitions)
        self.short_timeouts = short_timeouts
        self.recovery_s = self.longest_wait_s = None
        self._traffic = None
        self._seen_case_ids = None
        self._probe_numbers = itertools.count()
        self._probe_decisions = {}
        self._verifier_readers = {
            suffix: Reader(kafka, self.get_topic(suffix))
            for suffix in ("input", "decisions", "dead-letters", "reviews")
        }
        self.set_limit(1000)

    def set_limit(self, reviews, window_s=DAY_S, deadline="1h", rank_by="arrival"):
        """Write a policy of `reviews` slots, in a timezone where it is noon, far from midnight."""
        offset_hours = 12 - datetime.now(UTC).hour
        capacity = {"window": f"{window_s}s", "timezone": f"Etc/GMT{-offset_hours:+d}"}
        self.write_policy(make_policy_toml(deadline, reviews=reviews, rank_by=rank_by, **capacity))
        self.verifier = Verifier(
            self.input_topic, Limit(reviews, window_s * 1000, offset_hours * 3_600_000)
        )

    def launch_worker(self, *args, wait=True, skew_s=0, stall_timeout_s=60):
        """Start a worker through launcher.py, with its system clock offset by `skew_s`."""
        env = {
            "FAULT_DIRECTORY": str(self.directory),
            "FAULT_SHORT_TIMEOUTS": "yes" * self.short_timeouts,
            "FAULT_SKEW_S": str(skew_s),
            "FAULT_STALL_TIMEOUT_S": str(stall_timeout_s),
            "PYTHONPATH": str(LAUNCHER.parents[2]),
        }
        launcher = [sys.executable, "-P", LAUNCHER]
        return self.start_worker(*args, wait=wait, env=env, launcher=launcher)

    def launch_two_workers(self, **options):
        workers = [self.launch_worker(wait=False, **options) for _ in range(2)]
        self.wait_for_assignment(workers)
        return workers

    def wait_for_assignment(self, workers):
        for worker in workers:
            worker.wait_ready()
        partition_count = self.kafka.list_topics()[self.input_topic]

        def is_assigned():
            counts = [worker.scrape_metrics().get_value("triage_partitions") for worker in workers]
            return min(counts) and sum(counts) == partition_count

        self.wait_until(is_assigned, "a partition assignment for every worker")

    def create_analyst_token(self, workers):
        token = self.create_token("analyst-1", "analyst")
        for worker in workers:
            wait_until(
                lambda worker=worker: worker.call("GET", "/api/cases", token=token).status == 200
            )
        return token

    def send_in_transaction(self, suffix, messages, commit=True):
        producer = Producer(self.kafka.config | {"transactional.id": self.name})
        producer.init_transactions(120)
        producer.begin_transaction()
        for message in messages:
            producer.produce(self.get_topic(suffix), json.dumps(message))
        producer.flush(120)
        (producer.commit_transaction if commit else producer.abort_transaction)(120)

    def add_partitions(self, partition_count):
        topic = self.input_topic
        self.kafka.admin.create_partitions([NewPartitions(topic, partition_count)])[topic].result()
        wait_until(
            lambda: (
                len(self._producer.list_topics(topic, 60).topics[topic].partitions)
                == partition_count
            )
        )
        wait_until(lambda: self.kafka.list_topics()[topic] == partition_count)

    def enable_failpoint(self, step, action):
        self.release_failpoint()
        (self.directory / "failpoint.tmp").write_text(f"{step}:{action}")
        (self.directory / "failpoint.tmp").rename(self.directory / "failpoint")

    def wait_for_failpoint(self):
        """Wait until a worker reaches the enabled failpoint, and return that worker."""
        marker_files = wait_until(
            lambda: list(self.directory.glob("triggered-*")),
            WAIT_TIMEOUT_S,
            description="a failpoint",
        )
        return {f"triggered-{worker.pid}": worker for worker in self.workers}[marker_files[0].name]

    def release_failpoint(self):
        for file in self.directory.glob("triggered-*"):
            file.unlink()

    def start_traffic(self, per_second=500, band_share=0.0):
        self._traffic = Traffic(self.kafka, self.input_topic, per_second, band_share)

    def start_analysts(self):
        """Send a verdict for half of the new cases on each poll, and a second one for a sixth."""
        self._seen_case_ids = set()

    def send_transactions(self, count, make_transaction=make_review_transaction, **options):
        """Send `count` new transactions round-robin to the partitions, and return their IDs."""
        ids = [f"probe-{next(self._probe_numbers)}" for _ in range(count)]
        self.send(map(make_transaction, ids), **options)
        return ids

    def wait_for_decisions(self, ids):
        """Wait until every message sent with `ids` is decided; return each ID's latest decision."""
        self.wait_until(
            lambda: (
                not self.verifier.get_undecided_ids(ids)
                and self._probe_decisions.keys() >= set(ids)
            ),
            f"decisions for {ids[:3]}",
        )
        return [self._probe_decisions[id] for id in ids]

    def wait_for_reasons(self, ids):
        return {decision["reason"] for decision in self.wait_for_decisions(ids)}

    def open_cases(self, count, **options):
        """Send transactions until `count` cases have opened, and return their IDs."""
        case_ids = []

        def has_enough_cases():
            decisions = self.wait_for_decisions(
                self.send_transactions(count - len(case_ids), **options)
            )
            case_ids.extend(
                decision["id"] for decision in decisions if decision["action"] == "review"
            )
            return len(case_ids) == count

        wait_until(has_enough_cases, WAIT_TIMEOUT_S, description=f"{count} open cases")
        return case_ids

    def fill_window(self):
        """Send transactions to every partition until all are decided with reason `capacity`."""
        count = 2 * self.verifier.limit.reviews
        wait_until(
            lambda: self.wait_for_reasons(self.send_transactions(count)) == {"capacity"},
            WAIT_TIMEOUT_S,
        )

    def assert_all_partitions_decided(self):
        self.wait_for_decisions(
            self.send_transactions(
                self.kafka.list_topics()[self.input_topic], make_low_risk_transaction
            )
        )

    def measure_recovery(self, repair, wait_for_recovery=None):
        """Time `repair` and then `wait_for_recovery`, which defaults to probing each partition."""
        started_at = time.monotonic()
        repair()
        (wait_for_recovery or self.assert_all_partitions_decided)()
        self.recovery_s = max(self.recovery_s or 0, time.monotonic() - started_at)

    def wait_until(self, condition, description=None, timeout=WAIT_TIMEOUT_S):
        """Wait for `condition` while polling the topics. Fail at once if no worker is left."""

        def check_condition():
            self.poll_topics()
            if self.workers and not any(worker.running for worker in self.workers):
                raise RuntimeError(f"every worker has exited:\n{self.workers[-1].read_log()}")
            return condition()

        return wait_until(check_condition, timeout, description=description)

    def poll_topics(self):
        verifier = self.verifier
        for message in self._verifier_readers["input"].poll_messages():
            verifier.record_input(message.partition(), message.offset(), message.value())
        for message in self._verifier_readers["decisions"].poll_messages():
            verifier.record_decision(message.value())
            if message.key().startswith(b"probe-"):
                decision = json.loads(message.value()) | {"written_ms": message.timestamp()[1]}
                self._probe_decisions[decision["id"]] = decision
        for message in self._verifier_readers["dead-letters"].poll_messages():
            verifier.record_dead_letter(dict(message.headers()), message.value())
        for message in self._verifier_readers["reviews"].poll_messages():
            verifier.record_case(message.value(), message.timestamp()[1])
        if self._seen_case_ids is not None:
            new_case_ids = sorted(verifier.open_ids - self._seen_case_ids)
            self._seen_case_ids = set(verifier.open_ids)
            self.send_verdicts(new_case_ids[::2], "fraud")
            self.send_verdicts(new_case_ids[::6], "genuine")

    def send_verdicts(self, ids, verdict):
        if ids:
            self.send_to("verdicts", [{"id": id, "verdict": verdict} for id in ids])

    def finish(self):
        """Stop the traffic, close the open cases, stop the workers and return the findings."""
        if self._traffic:
            assert not self._traffic.stop(), "Kafka did not acknowledge all of the traffic"
        self._seen_case_ids = None
        self.assert_all_partitions_decided()  # Any duplicate precedes these probes.
        self.send_verdicts(sorted(self.verifier.open_ids), "genuine")
        with suppress(AssertionError):  # On a timeout, the findings report what is missing.
            self.wait_until(lambda: not self.verifier.get_findings().violations, timeout=90)
        for worker in self.workers:
            if worker.running:
                assert worker.stop() == 0, worker.read_log()
        self.poll_topics()
        return self.verifier.get_findings()

    def close(self):
        if self._traffic:
            self._traffic.stop(0)
        for reader in self._verifier_readers.values():
            reader.close()
        super().close()
