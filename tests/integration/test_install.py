"""The project, installed as users install it, runs the demo outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.policies import PRICES
from tests.support.services.worker import build_environment

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("triage", "worker")


def run_program(*command, cwd, **env):
    environment = {
        name: value for name, value in build_environment(env).items() if name != "PYTHONPATH"
    }
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def source_repository(tmp_path_factory):
    """A Git repository that contains the working tree's packages."""
    directory = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        run_program(*git, *step, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def venv_bin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    run_program(sys.executable, "-m", "venv", directory, cwd=directory)
    return directory / "bin"


@pytest.fixture(scope="module")
def wheel(source_repository, venv_bin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_program(venv_bin / "pip", "wheel", "--no-deps", source_repository, cwd=directory)
    return next(directory.glob("*.whl"))


def test_wheel_contains_every_package_file(source_repository, wheel):
    files = (
        file
        for name in PACKAGES
        for file in (source_repository / name).rglob("*")
        if file.is_file()
    )
    expected = {file.relative_to(source_repository).as_posix() for file in files}
    assert "worker/redis/lua/allocate_slots.lua" in expected
    assert expected - set(zipfile.ZipFile(wheel).namelist()) == set()


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed_command(request, source_repository, wheel, venv_bin):
    url = wheel.as_uri() if request.param == "wheel" else f"git+file://localhost{source_repository}"
    run_program(venv_bin / "pip", "uninstall", "--yes", "fraud-triage", cwd=venv_bin)
    install = [
        venv_bin / "pip",
        "install",
        "--no-compile",
        "--constraint",
        ROOT / "constraints.txt",
    ]
    run_program(*install, f"fraud-triage[demo] @ {url}", cwd=venv_bin)
    return venv_bin / "fraud-triage"


@pytest.mark.timeout(1200)
def test_installed_worker_decides_on_real_kafka(installed_command, deployment):
    rng = np.random.default_rng(7)
    scores = rng.random(1000) ** 3
    amounts = rng.integers(1, 2000, 1000)
    deployment.write_policy(PRICES)
    deployment.start_worker(launcher=[installed_command])
    deployment.send(
        {"id": index, "score": score, "amount": amount}
        for index, (score, amount) in enumerate(zip(scores.tolist(), amounts.tolist()))
    )

    decisions = deployment.wait_for("decisions", len(scores))
    false_positive = 10 + 0.1 * amounts
    false_negative = 15 + amounts
    expected = scores >= false_positive / (false_positive + false_negative)
    assert [decision["action"] == "decline" for decision in decisions] == expected.tolist()


@pytest.mark.timeout(1200)
def test_installed_demo_runs_with_nothing_on_path(
    installed_command, source_repository, venv_bin, tmp_path
):
    command = [installed_command, "demo", "--seconds", "1", "--listen", "127.0.0.1:0"]
    result = run_program(*command, cwd=tmp_path, PATH=str(venv_bin))
    assert "fakeredis" in result.stderr
    assert "the policy saves" in result.stdout
    assert not list(tmp_path.iterdir())

    (tmp_path / "a.csv").write_text("score,amount,label\n0.01,10,0\n0.9,50,1\n")
    backtest = ["backtest", "a.csv", "--policy", source_repository / "worker/demo/policy.toml"]
    result = run_program(installed_command, *backtest, "--report", "report.html", cwd=tmp_path)
    assert "Warning" not in result.stderr
    assert "</html>" in (tmp_path / "report.html").read_text()


def test_make_rejects_an_older_python_in_one_line(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    (tmp_path / ".python-version").write_text("3.99\n")

    command = ["make", "--no-print-directory", "demo", f"PYTHON={sys.executable}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    [line] = (result.stdout + result.stderr).splitlines()
    assert result.returncode != 0
    assert "needs Python 3.99 or later" in line
    assert not (tmp_path / ".venv").exists()


@pytest.mark.timeout(1200)
def test_dockerfile_install_step_produces_a_working_command(venv_bin, tmp_path):
    dockerfile = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "")
    _, build_stage, final_stage = dockerfile.split("\nFROM ")
    allowed_paths = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    for line in re.findall(r"(?m)^COPY (.*)", build_stage):
        *names, target = line.split()
        assert set(names) <= set(allowed_paths)
        for name in names:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, tmp_path / target)
    run_program(venv_bin / "pip", "uninstall", "--yes", "fraud-triage", cwd=tmp_path)
    (step,) = re.findall(r"(?m)^RUN (.*)", build_stage)
    step = step.replace("/opt/fraud-triage", str(venv_bin.parent))
    run_program("sh", "-c", step.replace("python -m", f"'{sys.executable}' -m"), cwd=tmp_path)

    assert (
        "--policy" in run_program(venv_bin / "fraud-triage", "run", "--help", cwd=venv_bin).stdout
    )
    run_program(
        venv_bin / "python", "-c", "import worker.app, fastavro, google.protobuf", cwd=venv_bin
    )
    assert int(re.search(r"(?m)^USER (\d+)", final_stage)[1]) > 0
