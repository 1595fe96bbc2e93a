"""`fraud-triage demo`, run as a subprocess: the simulation and `--replay`."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import psutil
import pytest

from tests.support.policies import make_policy_toml
from tests.support.services import Process, Worker, run_command, wait_until
from tests.support.services.worker import COMMAND, build_environment
from worker.cli.options import DEFAULT_NAME
from worker.config.calibration_report import get_calibration_report
from worker.config.replicated_map import ReplicatedMap
from worker.demo.payments import TransactionGenerator
from worker.demo.policies import build_simulation_policy
from worker.redis.client import RedisClient

LOGIN_URL_PATTERN = re.compile(r"http://127\.0\.0\.1:(\d+)/login#token=(\S+)")
CHURN_POLICY = """
[costs]
currency = "EUR"
false_positive = { fixed = 50 }
false_negative = { fixed = 1200 }
[scores]
calibrated = true
"""
NESTED_INPUT_SECTION = """
[input]
id = "payment.ref"
score = "risk.score"
amount = "payment.cents"
amount_unit = "minor"
timezone = "Asia/Tokyo"
"""


class Demo(Process):
    call = Worker.call
    scrape_metrics = Worker.scrape_metrics

    def __init__(self, *args):
        super().__init__([COMMAND, "demo", *args], build_environment({"PATH": ""}))

    def is_ready(self):
        if "Ctrl-C" not in self.read_log():
            return False
        port, self.token = LOGIN_URL_PATTERN.search(self.read_log()).groups()
        self.port = int(port)
        return True

    def get_decision_count(self, reason):
        return self.scrape_metrics().get_value("triage_decisions_total", reason=reason)


def parse_summary(summary):
    matches = re.findall(r"(?m)^ *([A-Za-z][\w. ]*?)  +([\d,.]+)", summary)
    return {name: float(figure.replace(",", "")) for name, figure in matches}


def run_replay(file, *args):
    result = run_command("demo", "--replay", file, "--listen", "127.0.0.1:0", *args, timeout=500)
    assert result.returncode == 0, result.stderr
    return result


def assert_same_as_backtest(file, policy):
    summary_values = parse_summary(run_replay(file, "--policy", policy).stdout)
    expected = json.loads(run_command("backtest", file, "--policy", policy, "--json").stdout)
    assert (summary_values["Decisions"], summary_values["Dead letters"]) == (expected["rows"], 0)
    assert {action: summary_values[action] for action in expected["actions"]} == expected["actions"]
    key_prefix = "expected_" if expected["cost"] is None else ""
    assert summary_values["This policy"] == pytest.approx(expected[f"{key_prefix}cost"], abs=0.006)
    baseline_cost = expected[f"{key_prefix}baselines"]["threshold_0_5"]
    assert summary_values["Threshold 0.5"] == pytest.approx(baseline_cost, abs=0.006)
    return summary_values


def write_history(path, header, row_count=9000, make_id=str):
    rng = np.random.default_rng(5)
    times = np.datetime64("2024-03-01") + rng.integers(0, 5 * 86_400, row_count).astype("m8[s]")
    scores = rng.beta(0.3, 9, row_count).round(6)
    cents = rng.integers(100, 40_000, row_count)
    labels = (rng.random(row_count) < scores).astype(int)
    columns = [map(make_id, range(row_count)), times, scores, cents, labels]
    lines = (",".join(map(str, row[: header.count(",") + 1])) for row in zip(*columns))
    path.write_text("\n".join([header, *lines]))
    return path


def test_login_url_opens_a_worker_with_history_that_applies_capacity_changes(tmp_path):
    with Demo("--listen", "127.0.0.1:0") as demo:
        assert "in-process Kafka and fakeredis" in demo.read_log()
        status = demo.call("GET", "/api/capacity", token=demo.token).json
        assert 0.3 < status["used"] / status["reviews"] < 0.8
        case = wait_until(lambda: demo.call("POST", "/api/cases/claim", token=demo.token).text)
        assert "merchant" in json.loads(case)["display"]
        assert demo.get_decision_count("verdict") > 100

        def set_capacity(reviews):
            response = demo.call("PUT", "/api/capacity", {"reviews": reviews}, token=demo.token)
            assert response.status == 200

        def wait_for_more_decisions(reason, count):
            initial_count = demo.get_decision_count(reason)
            wait_until(lambda: demo.get_decision_count(reason) >= initial_count + count)
            return demo.get_decision_count("uncertain"), demo.get_decision_count("capacity")

        set_capacity(0)
        assert (
            wait_for_more_decisions("capacity", 3)[0] == wait_for_more_decisions("capacity", 4)[0]
        )
        set_capacity(1_000_000)
        assert (
            wait_for_more_decisions("uncertain", 3)[1] == wait_for_more_decisions("uncertain", 4)[1]
        )

        url = re.search(r"FRAUD_TRIAGE_REDIS=(\S+)", demo.read_log())[1]
        result = run_command("capacity", "show", "--json", "--redis", url)
        assert json.loads(result.stdout)["reviews"] == 1_000_000
        assert run_command("capacity", "show", "--redis", re.sub(":\\w+@", "", url)).returncode == 1

        printed_env = dict(re.findall(r"export (FRAUD_TRIAGE_\w+)=(\S+)", demo.read_log()))
        result = run_command("export", "--out", tmp_path / "export.csv", "--json", env=printed_env)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["rows"] > 10_000
        result = run_command("monitor", env=printed_env)
        assert result.returncode == 0, result.stderr
        config_map = ReplicatedMap(RedisClient(url, DEFAULT_NAME, 60))
        config_map.sync()
        assert get_calibration_report(config_map).models

        assert not psutil.Process(demo.pid).children()
        os.killpg(demo.pid, signal.SIGINT)
        assert demo.wait() == 0
        summary_values = parse_summary(demo.read_log())
        assert summary_values["This policy"] < 0.7 * summary_values["Threshold 0.5"]
        assert summary_values["Dead letters"] > 0
        assert "Traceback" not in demo.read_log()
        assert [file.name for file in demo.directory.iterdir()] == ["output.log"]


def test_terminal_shows_a_live_summary_and_a_busy_default_port_is_avoided():
    master_fd, slave_fd = pty.openpty()
    with socket.socket() as listener:
        with suppress(OSError):  # Another process already listens on the port.
            listener.bind(("127.0.0.1", 8300))
            listener.listen()
        with subprocess.Popen(
            [COMMAND, "demo", "--seconds", "1"],
            env=build_environment({"TERM": "xterm"}),
            stdout=subprocess.PIPE,
            stderr=slave_fd,
            text=True,
        ) as demo:
            os.close(slave_fd)
            terminal_output = b""
            with suppress(OSError), open(master_fd, "rb", buffering=0) as output:  # noqa: PTH123
                while chunk := output.read(4096):
                    terminal_output += chunk
            stdout = demo.stdout.read()
        if listener.getsockname()[1]:
            assert LOGIN_URL_PATTERN.search(stdout)[1] != "8300"
    assert demo.returncode == 0
    assert b"Slots used" in terminal_output
    assert b"\x1b[2K" in terminal_output
    assert "given the simulated labels" in stdout
    assert "\x1b" not in stdout


def test_busy_listen_port_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_command("demo", "--listen", f"127.0.0.1:{listener.getsockname()[1]}")
    assert result.returncode == 1
    assert "choose another with --listen" in result.stderr


@pytest.mark.parametrize(
    ("header", "input_section", "make_id"),
    [
        ("payment.ref,timestamp,risk.score,payment.cents,label", NESTED_INPUT_SECTION, str),
        ("id,timestamp,score,amount", "", lambda row: row // 2),
    ],
    ids=["nested fields, labels", "repeated ids, no labels"],
)
def test_replay_summary_matches_the_backtest(tmp_path, header, input_section, make_id):
    policy = tmp_path / "policy.toml"
    policy.write_text(
        make_policy_toml("4h", reviews=20, window="1d", rank_by="gain") + input_section
    )
    summary_values = assert_same_as_backtest(
        write_history(tmp_path / "a.csv", header, make_id=make_id), policy
    )
    assert 50 < summary_values["review"] <= 6 * 20


def test_replay_ends_with_overdue_cases_expired(tmp_path):
    history = tmp_path / "history.csv"
    policy = tmp_path / "policy.toml"
    history.write_text("id,score,amount,timestamp\na,0.3,100,2024-03-01\nb,0,1,2024-03-09\n")
    policy.write_text(make_policy_toml())
    assert "1 expired" in run_command("demo", "--replay", history, "--policy", policy).stdout


def test_replay_needs_no_policy_times_or_amounts(tmp_path):
    (tmp_path / "a.csv").write_text("score,label\n0.01,0\n0.02,1\n0.99,0\n")
    result = run_replay(tmp_path / "a.csv")
    assert "only their fixed parts" in result.stderr
    assert parse_summary(result.stdout)["This policy"] == 15 + 10


def test_replay_rejects_a_row_that_the_backtest_rejects(tmp_path):
    (tmp_path / "a.csv").write_text("score,amount\n0.1,5\n7,5\n")
    result = run_command("demo", "--replay", tmp_path / "a.csv")
    assert result.returncode == 2
    assert "line 3, column score" in result.stderr


@pytest.mark.reference_data
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("ulb.csv.gz", make_policy_toml(reviews=59, window="1d", rank_by="gain")),
        ("churn.csv", CHURN_POLICY),
    ],
    ids=["ulb", "churn"],
)
def test_replay_of_reference_data_matches_the_backtest(reference_data, tmp_path, file, text):
    (tmp_path / "policy.toml").write_text(text)
    assert_same_as_backtest(reference_data / file, tmp_path / "policy.toml")


def test_simulated_scores_are_calibrated_and_seeded():
    times = np.full(100_000, 1_700_000_000_000)
    payments = TransactionGenerator().generate_batch(times)
    assert payments.messages == TransactionGenerator().generate_batch(times).messages
    score = np.array([json.loads(message)["score"] for message in payments.messages])
    for low, high in [(0, 0.01), (0.01, 0.1), (0.1, 0.5), (0.5, 1)]:
        rows = (score >= low) & (score < high)
        standard_deviation = np.sqrt((score * (1 - score))[rows].sum())
        assert abs(payments.label[rows].sum() - score[rows].sum()) < 4 * standard_deviation


def test_simulated_timezone_always_puts_the_start_near_midday():
    for hours in range(0, 366 * 24, 61):
        now = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hours)
        policy, _ = build_simulation_policy(None, now)
        assert 12 <= now.astimezone(ZoneInfo(policy.capacity.timezone)).hour <= 16
