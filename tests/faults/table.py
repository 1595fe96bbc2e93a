"""Run every fault scenario with production timeouts, and print the findings in Markdown."""

import argparse
import sys
import traceback

from tests.faults.broker import RestartableKafka
from tests.faults.catalog import load_faults

COLUMNS = ("Fault", "Messages sent", "Lost", "Duplicated", "Over the limit", "Time to recover")


def print_header():
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}", flush=True)


def print_row(name, harness, findings):
    recovery = "" if harness.recovery_s is None else f"{harness.recovery_s:.1f} s"
    if harness.longest_wait_s is not None:
        name += f" (decisions waited {harness.longest_wait_s:.1f} s)"
    if findings.violations:
        name += f" VIOLATED: {findings.violations}"
    counts = (harness.verifier.sent_count, findings.lost, findings.duplicated, findings.over_limit)
    print(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} | {recovery} |", flush=True)


def run_scenario(fault, kafka):
    try:
        with fault.create_harness(kafka, short_timeouts=False) as harness:
            fault.scenario(harness)
            findings = harness.finish()
    except Exception:
        traceback.print_exc()
        print(f"| {fault.name} FAILED |{' |' * (len(COLUMNS) - 1)}", flush=True)
        return False
    print_row(fault.name, harness, findings)
    return not findings.violations


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.table", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the faults whose name contains any of these")
    words = [word.lower() for word in parser.parse_args().words] or [""]
    faults = [fault for fault in load_faults() if any(word in fault.name.lower() for word in words)]
    if not faults:
        parser.error(f"no fault's name contains any of {words}")
    with RestartableKafka() as kafka:
        print_header()
        passed = [run_scenario(fault, kafka) for fault in faults]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
