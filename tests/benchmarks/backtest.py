"""Benchmark `backtest --json` against a pandas script, and check that their results agree.

    python -m tests.benchmarks.backtest [--rows 10000000] [--keep DIRECTORY]

Exits with 1 unless the backtest is twice as fast, uses under 2 GB, and takes under 1 s on 2,000
rows.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from tests.support.policies import PRICES, REVIEW

ROWS_PER_DAY = 10_000
REVIEWS_PER_DAY = 22
PACED_POLICY = f"{REVIEW}[capacity]\nreviews = {REVIEWS_PER_DAY}\n"
FIRST_COME_POLICY = f'{PACED_POLICY}rank_by = "arrival"'


class ProcessResult(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_rss_gb: float
    output: dict

    def __str__(self):
        return f"{self.wall_s:6.2f} s wall {self.cpu_s:6.2f} s CPU {self.peak_rss_gb:5.2f} GB"


def write_simulated_history(path, row_count):
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    score = 1 / (1 + np.exp(-rng.normal(-7.5, 2.4, row_count)))
    gaps_ms = rng.exponential(86_400_000 / ROWS_PER_DAY, row_count)
    pl.select(
        id="tx-" + pl.int_range(row_count).cast(pl.String),
        timestamp=pl.Series(1_514_764_800_000 + gaps_ms.cumsum().astype(int)).cast(
            pl.Datetime("ms")
        ),
        amount=pl.Series(rng.lognormal(3.6, 1, row_count).round(2)),
        score=pl.Series(score).round_sig_figs(6),
        label=pl.Series(rng.random(row_count) < score).cast(pl.Int8),
        customer_id=pl.Series(rng.integers(5000, size=row_count)),
    ).write_csv(path, datetime_format="%Y-%m-%dT%H:%M:%SZ")


def ensure_history_file(directory, row_count):
    """Return the path of a simulated history of `row_count` rows, creating it if it is missing.

    A separate process writes it, because a child inherits its parent's peak RSS.
    """
    path = directory / f"history-{row_count}.csv"
    if not path.exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # fork can deadlock Polars.
            pool.submit(write_simulated_history, path, row_count).result()
    return path


def run_python(*arguments):
    start_s = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, _, usage = os.wait4(child.pid, 0)
    wall_s = time.perf_counter() - start_s
    cpu_s = usage.ru_utime + usage.ru_stime
    return ProcessResult(wall_s, cpu_s, usage.ru_maxrss * 1024 / 1e9, json.loads(output))


def run_backtest(path, policy):
    (policy_path := path.with_suffix(".toml")).write_text(policy)
    return run_python("-m", "worker", "backtest", path, "--policy", policy_path, "--json")


def check_agreement(backtest_result, pandas_result):
    assert list(backtest_result["actions"].values()) == pandas_result["actions"]
    for section, costs in {
        "whole": {"policy": backtest_result["cost"], **backtest_result["baselines"]},
        "expected": {
            "policy": backtest_result["expected_cost"],
            **backtest_result["expected_baselines"],
        },
        "later": backtest_result["later_half"]["costs"],
    }.items():
        assert costs.keys() == pandas_result[section].keys()
        for name, cost in costs.items():
            assert math.isclose(cost, pandas_result[section][name], abs_tol=0.005), (section, name)


def compare_with_pandas(directory, row_count):
    path = ensure_history_file(directory, row_count)
    script = Path(__file__).with_name("backtest_pandas.py")
    targets_met = True
    for name, policy, reviews in (
        ("no review", PRICES, 0),
        ("first come", FIRST_COME_POLICY, REVIEWS_PER_DAY),
    ):
        backtest_result = run_backtest(path, policy)
        pandas_result = run_python(script, path, reviews)
        check_agreement(backtest_result.output, pandas_result.output)
        print(f"{name:11} backtest {backtest_result}\n{'':11} pandas   {pandas_result}")
        wall_ratio = pandas_result.wall_s / backtest_result.wall_s
        cpu_ratio = pandas_result.cpu_s / backtest_result.cpu_s
        print(f"{'':20} {wall_ratio:6.1f} times  {cpu_ratio:6.1f} times")
        targets_met &= (
            pandas_result.wall_s >= 2 * backtest_result.wall_s and backtest_result.peak_rss_gb < 2
        )
    paced_result = run_backtest(path, PACED_POLICY)
    print(f"{'paced':11} backtest {paced_result}")
    small_results = [
        run_backtest(ensure_history_file(directory, 2000), PACED_POLICY) for _ in range(5)
    ]
    wall_s = statistics.median(result.wall_s for result in small_results)
    cpu_s = statistics.median(result.cpu_s for result in small_results)
    print(f"2,000 rows  backtest {wall_s:6.2f} s wall {cpu_s:6.2f} s CPU (median of 5)")
    return targets_met and paced_result.peak_rss_gb < 2 and wall_s < 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="directory in which to keep the simulated files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(0 if compare_with_pandas(args.keep or Path(temporary_directory), args.rows) else 1)
