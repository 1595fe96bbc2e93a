"""Behaviour that all commands share."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from tests.support.services import reserve_port, run_command
from triage.errors import InputError
from worker.cli import commands, deployment, options
from worker.cli.main import build_cli
from worker.cli.outputs import replace_atomically
from worker.cli.printing import print_table

SLOW_IMPORTS = {
    "numpy",
    "polars",
    "scipy",
    "sklearn",
    "faust",
    "aiohttp",
    "redis",
    "confluent_kafka",
}


@pytest.mark.subprocess
def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "worker", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in process.stderr.splitlines()}
    assert "backtest" in process.stdout and "typer" in imported
    assert not imported & SLOW_IMPORTS


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "redis://environment triage, login"),
        (
            ["--redis", "redis://flag", "--name", "n", "--who", "risk-lead"],
            "redis://flag n, risk-lead",
        ),
    ],
)
def test_flags_override_the_environment_for_deployment_and_actor(monkeypatch, arguments, expected):
    @contextmanager
    def connect_stub(url, name, with_lists, must_exist):
        yield f"{url} {name}"

    monkeypatch.setattr(deployment, "connect_deployment", connect_stub)
    app = typer.Typer()

    @app.command()
    @deployment.inject_deployment()
    def command(client, who: options.Who = ""):
        print(f"{client}, {who}")

    unset = dict.fromkeys(["FRAUD_TRIAGE_NAME", "FRAUD_TRIAGE_WHO"])
    variables = unset | {"FRAUD_TRIAGE_REDIS": "redis://environment", "LOGNAME": "login"}
    assert CliRunner().invoke(app, arguments, env=variables).stdout.strip() == expected


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("policy apply BAD", "cots"),
        ("policy apply BAD --dry-run --if-changed", "cots"),
        ("shadow start BAD", "cots"),
        ("run --policy BAD --kafka UNREACHABLE", "cots"),
        ("list add block customer --file ABSENT", "absent.txt"),
        ("list remove block customer --file ABSENT", "absent.txt"),
        ("queue verdict tx-1 fraud --note LONG", "--note"),
    ],
)
def test_invalid_input_is_rejected_without_redis(tmp_path, command, cause):
    (tmp_path / "bad.toml").write_text("[cots]")
    values = {
        "BAD": tmp_path / "bad.toml",
        "ABSENT": tmp_path / "absent.txt",
        "LONG": "n" * 10_000,
        "UNREACHABLE": f"127.0.0.1:{reserve_port()}",
    }
    arguments = [values.get(argument, argument) for argument in command.split()]
    process = run_command(*arguments, "--redis", f"redis://{values['UNREACHABLE']}")
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert cause in process.stderr


def test_broken_output_pipe_is_not_reported_as_a_redis_error():
    with (
        pytest.raises(BrokenPipeError),
        deployment.connect_deployment("redis://127.0.0.1", "triage"),
    ):
        raise BrokenPipeError


def test_every_command_module_is_registered():
    module_paths = list(Path(commands.__file__).parent.glob("[!_]*.py"))
    assert len(build_cli().registered_groups) == len(module_paths)


def test_table_keeps_long_cells_and_markup_as_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    long_text = "word " * 500 + "end"
    print_table([("[red]:smile:", long_text), ("a\x1b\n", None), ("東京", 1234.5)])
    assert capsys.readouterr().out.splitlines() == [
        f"[red]:smile:  {long_text}",
        r"a\x1b\n",
        "東京          1,234.50",
    ]


def test_figures_are_right_aligned_and_an_empty_table_prints_nothing(capsys):
    print_table([])
    print_table([("model", "rows"), ("a", 7)], figures=True)
    assert capsys.readouterr().out == "model   rows\na          7\n"


def test_failed_write_keeps_the_existing_file(tmp_path):
    path = tmp_path / "history.csv"
    path.write_text("complete")
    with pytest.raises(InputError, match="disk full"), replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("disk full")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "complete")


def test_concurrent_writers_do_not_share_a_temporary_file(tmp_path):
    path = tmp_path / "history.csv"
    with replace_atomically(path) as outer_path:
        outer_path.write_text("outer")
        with replace_atomically(path) as inner_path:
            inner_path.write_text("inner")
    assert path.read_text() == "outer"
