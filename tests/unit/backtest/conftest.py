import json
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from tests.support.reference_data import AMOUNT, REVIEW
from worker.cli.main import main


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def error(self):
        assert (self.exit_code, self.stdout) == (2, "")
        return self.stderr


@pytest.fixture
def two_way_policy():
    return AMOUNT


@pytest.fixture
def review_policy():
    return f"{REVIEW}[capacity]\nreviews = 22\n"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """A function that runs `fraud-triage` in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fraud-triage", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def save_history(tmp_path):
    """A function that writes text or a data frame to history.csv, and returns the path.

    A path is returned unchanged.
    """

    def save(history):
        path = tmp_path / "history.csv"
        if isinstance(history, pl.DataFrame):
            history.write_csv(path)
        elif isinstance(history, str):
            path.write_bytes(history.encode())
        else:
            return history
        return path

    return save


@pytest.fixture
def run_backtest(run_command, save_history, tmp_path):
    def run(history, *options, policy=AMOUNT):
        (tmp_path / "policy.toml").write_text(policy)
        return run_command("backtest", save_history(history), "--policy", "policy.toml", *options)

    return run


@pytest.fixture(scope="session")
def traffic():
    """Four simulated days. `score` is calibrated; the odds of `raw_score` are 20 times too high."""
    rng = np.random.default_rng(0)
    row_count = 20_000
    odds = np.exp(rng.normal(-5.5, 2.2, row_count))
    return pl.DataFrame(
        {
            "id": [f"tx-{row}" for row in range(row_count)],
            "timestamp": 1_600_041_600_000 + np.arange(row_count) * 17_280,
            "amount": rng.lognormal(3.8, 1, row_count).round(2),
            "score": odds / (1 + odds),
            "raw_score": 20 * odds / (1 + 20 * odds),
            "label": (rng.random(row_count) < odds / (1 + odds)).astype(int),
        }
    )
