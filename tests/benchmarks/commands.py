"""Time the CLI commands at three data sizes, and the library. export.py times the others."""

import time
from collections import defaultdict
from statistics import median

import numpy as np

from tests.benchmarks.backtest import PACED_POLICY, ensure_history_file
from tests.benchmarks.features import LIST_KEY_ENV
from tests.benchmarks.tables import format_table
from tests.benchmarks.workloads import PRIMARY_WORKLOAD
from tests.support.policies import make_policy_toml
from tests.support.services import Deployment, Redis, wait_until
from triage import decide, parse_policy

DATA_SIZES = (2_000, 100_000, 1_000_000)
"""Number of decisions, history rows and list values. The open case count is 1% of it."""
ROUND_COUNT = 3
LISTS_TOML = '[lists]\nfields = ["merchant"]'
COMMAND_TEMPLATES = """
--help
backtest {history} --policy {paced} --json
backtest {history} --policy {paced} --decisions {out}/decisions.csv
backtest {history} --policy {paced} --report {out}/report.html
calibrate {history} --out {out}/calibration.json
inspect {history}
inspect
doctor --policy {policy}
redrive
capacity show
capacity set 200
capacity clear
policy show
policy apply {other} --dry-run
policy apply {other}
policy rollback
policy history
shadow start {other}
shadow show
shadow stop
queue list
queue show {case}
queue claim
queue verdict {case} fraud
token create analyst-{round}
token list
token revoke analyst-{round}
list add block merchant --file {values}
list check merchant 7
list show
list remove block merchant 7
"""


def measure(kafka):
    times = defaultdict(list)
    for size in DATA_SIZES:
        with Redis() as redis, Deployment(kafka, redis) as deployment:
            for command, durations_s in _time_commands(deployment, size).items():
                times[command].append(median(durations_s))
    policy = parse_policy(make_policy_toml())
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 100, 10**7)
    amounts = rng.lognormal(4, 1, 10**7)
    library = {
        "one": median(_time_call(decide, policy, 0.31, amount=249.9) for _ in range(1000)),
        "ten million": median(_time_call(decide, policy, scores, amount=amounts) for _ in range(3)),
    }
    return {"commands": times, "library": library}


def _time_commands(deployment, size):
    files = {
        "policy": deployment.write_policy(make_policy_toml() + LISTS_TOML),
        "other": deployment.write_policy(
            make_policy_toml(perfect=False) + LISTS_TOML, "other.toml"
        ),
        "paced": deployment.write_policy(PACED_POLICY, "paced.toml"),
        "history": ensure_history_file(deployment.directory, size),
        "values": deployment.directory / "values.txt",
        "out": deployment.directory,
    }
    files["values"].write_text("\n".join(map(str, range(size))))
    worker = deployment.start_worker(env=LIST_KEY_ENV)
    deployment.send(PRIMARY_WORKLOAD.generate_traffic(size, seed=1).values)
    wait_until(lambda: worker.scrape_metrics().get_value("triage_decisions_total") == size, 300)
    env = LIST_KEY_ENV | {
        "FRAUD_TRIAGE_KAFKA": deployment.kafka.bootstrap,
        "FRAUD_TRIAGE_REDIS": deployment.redis.url,
        "FRAUD_TRIAGE_NAME": deployment.name,
        "FRAUD_TRIAGE_INPUT_TOPIC": deployment.input_topic,
    }

    def run_command(command):
        result = run_command(*command.split(), env=env)
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"

    # `queue claim` takes the highest gain, so it does not claim the first of these cases.
    cases = sorted(deployment.read("reviews"), key=lambda case: case["gain"])
    durations_s = defaultdict(list)
    for round_index in range(ROUND_COUNT):
        for command in COMMAND_TEMPLATES.strip().splitlines():
            command_line = command.format(**files, round=round_index, case=cases[round_index]["id"])
            durations_s[command].append(_time_call(run_command, command_line))
    return durations_s


def _time_call(function, *args, **kwargs):
    start_s = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_s


def format_markdown(result):
    rows = [
        {"command": f"`{command}`"}
        | {f"{size:,}": f"{seconds:.2f}" for size, seconds in zip(DATA_SIZES, times)}
        for command, times in result["commands"].items()
    ]
    library = "; ".join(
        f"{name}, {seconds * 1000:.3g} ms" for name, seconds in result["library"].items()
    )
    return f"### Commands, in seconds\n\n{format_table(rows)}\n\nThe library: {library}."
