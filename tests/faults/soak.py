"""Two soak tests: repeated SIGKILL under load, and sustained load with bounded memory."""

import argparse
import statistics
import sys
import time

import psutil

from tests.faults.harness import FaultHarness
from tests.faults.scenarios.worker_faults import kill_at_random
from tests.faults.table import print_header, print_row
from tests.support.services import Kafka, Redis

MB = 1e6
BAND_SHARE = 0.02
REVIEWS_PER_MINUTE = 100
MAX_MEMORY_GROWTH = 1.1
"""Memory is flat if the last quarter's median is within this factor of the second quarter's."""


def compute_redis_memory_bound(per_second, minutes):
    """Return the limit in bytes from docs/guarantees.md, at 100 bytes for a short refused ID."""
    refused_count = per_second * BAND_SHARE * 60 * min(minutes, 21)
    case_count = REVIEWS_PER_MINUTE * (minutes + 1)
    return 10 * MB + 100 * refused_count + 2000 * case_count


def run_kill_test(kafka, count):
    with Redis() as redis, FaultHarness(kafka, redis, partitions=4) as harness:
        kill_at_random(harness, count)
        findings = harness.finish()
        print_row(f"SIGKILL {count} times", harness, findings)
        return not findings.violations


def run_endurance_test(kafka, minutes, per_second):
    with Redis() as redis, FaultHarness(kafka, redis, partitions=4) as harness:
        harness.set_limit(REVIEWS_PER_MINUTE, window_s=60, deadline="2m", rank_by="gain")
        worker = harness.launch_worker()
        process = psutil.Process(worker.pid)
        client = redis.create_client()
        harness.start_traffic(per_second, BAND_SHARE)
        harness.start_analysts()
        worker_memory = []
        redis_memory = []
        lag = []
        ends_at = time.monotonic() + minutes * 60
        while time.monotonic() < ends_at:
            time.sleep(2)
            harness.poll_topics()
            worker_memory.append(process.memory_info().rss)
            redis_memory.append(client.info("memory")["used_memory"])
            lag.append(worker.scrape_metrics().get_value("triage_consumer_lag_messages"))
        findings = harness.finish()
        print_row(f"{minutes:g} minutes at {per_second:,} a second", harness, findings)

    size = len(worker_memory) / 4
    quarters = [
        statistics.median(worker_memory[int(n * size) : int((n + 1) * size)]) for n in range(4)
    ]
    bound = compute_redis_memory_bound(per_second, minutes)
    print(
        f"\nWorker memory by quarter: {', '.join(f'{median / MB:.0f}' for median in quarters)} MB"
    )
    print(f"Peak Redis memory: {max(redis_memory) / MB:.1f} MB, of a bound of {bound / MB:.1f} MB")
    print(f"Peak lag: {max(lag):,.0f} messages")
    return (
        not findings.violations
        and quarters[3] <= MAX_MEMORY_GROWTH * quarters[1]
        and max(redis_memory) <= bound
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="0 skips this test")
    parser.add_argument("--minutes", type=float, default=20, help="0 skips this test")
    parser.add_argument("--per-second", type=int, default=10_000)
    options = parser.parse_args()
    if 0 < options.minutes < 0.5:
        parser.error("--minutes must be 0, or at least 0.5")
    with Kafka() as kafka:
        print_header()
        passed = [
            not options.kills or run_kill_test(kafka, options.kills),
            not options.minutes or run_endurance_test(kafka, options.minutes, options.per_second),
        ]
    print("Passed." if all(passed) else "FAILED.")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
