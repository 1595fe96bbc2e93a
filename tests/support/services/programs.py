"""Finds the programs that tests run, and installs those that are missing."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[3] / ".tools"


class MissingProgramError(Exception):
    pass


@dataclass(frozen=True)
class Packages:
    debian: str | None = None
    conda: str | None = None
    min_version: tuple[int, ...] = ()


PROGRAMS = {
    "java": Packages(conda="openjdk>=25", min_version=(25,)),
    "mvn": Packages(conda="maven>=3.10", min_version=(3, 10)),
    "redis-server": Packages(debian="redis-server", conda="redis-server"),
    "prometheus": Packages(debian="prometheus", conda="prometheus"),
    "promtool": Packages(debian="prometheus"),
    "chromium": Packages(debian="chromium"),
    "docker-compose": Packages(conda="docker-compose"),
    "kustomize": Packages(conda="kustomize"),
}
BENCHMARK_PROGRAMS = {
    "python3.12": Packages(conda="python=3.12", min_version=(3, 12)),
    "python3.14": Packages(conda="python=3.14", min_version=(3, 14)),
}
_PACKAGES = PROGRAMS | BENCHMARK_PROGRAMS


@cache
def require_program(name):
    """Return the command for program `name` as a list. Install the program if it is missing."""
    name = name.replace(" ", "-")
    with lock_tools_directory():
        if not _find_program(name):
            _install_program(name)
    if command := _find_program(name):
        return command
    packages = _PACKAGES[name]
    install_commands = [
        packages.debian and f"apt-get install {packages.debian}",
        packages.conda and f"micromamba install -c conda-forge {packages.conda!r}",
    ]
    version = ".".join(map(str, packages.min_version))
    program = f"{name} {version} or later" if version else name
    raise MissingProgramError(
        f"{program} is not on PATH. Run: {' or '.join(filter(None, install_commands))}."
    )


def get_kafka_class_path():
    return get_class_path(Path(__file__).with_name("pom.xml"))


@cache
def get_class_path(pom):
    """Return the class path of the dependencies in `pom`, downloading them if necessary."""
    maven = require_program("mvn")
    java = require_program("java")
    directory = TOOLS / f"jars-{hash_file(pom)}"
    with lock_tools_directory():
        if not directory.exists():
            partial_directory = directory.with_suffix(".partial")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial_directory}"]
            java_home = str(Path(java[0]).resolve().parents[1])
            run_installer(
                f"the jars in {pom}",
                [*maven, "--batch-mode", "--quiet", "--file", pom, *goal],
                env={"JAVA_HOME": java_home, **os.environ},
            )
            partial_directory.rename(directory)
    return f"{directory}/*"


def hash_file(file):
    """Return a hash of `file` for a directory name, so that a changed file is reinstalled."""
    return hashlib.sha256(file.read_bytes()).hexdigest()[:10]


@contextmanager
def lock_tools_directory():
    """Serialize installations by concurrent test runs."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run_installer(description, command, env=None):
    print(f"Installing {description}", file=sys.stderr)
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout[-2000:], result.stderr[-2000:], file=sys.stderr)
        raise MissingProgramError(
            f"Could not install {description}: {Path(command[0]).name} failed."
        )


def _find_program(name):
    for path in filter(None, [shutil.which(name), shutil.which(name, path=TOOLS / name / "bin")]):
        if _has_min_version(path, _PACKAGES[name].min_version):
            return [path]
    if name == "docker-compose" and (docker := shutil.which("docker")):
        plugin = subprocess.run([docker, "compose", "version"], capture_output=True)
        if plugin.returncode == 0:
            return [docker, "compose"]
    return None


def _has_min_version(path, min_version):
    if not min_version:
        return True
    result = subprocess.run([path, "--version"], capture_output=True, text=True)
    match = re.search(r"\d+(\.\d+)*", result.stdout)
    return bool(match) and tuple(map(int, match[0].split("."))) >= min_version


def _install_program(name):
    packages = _PACKAGES[name]
    if packages.debian and os.geteuid() == 0 and shutil.which("apt-get"):
        _update_apt()
        run_installer(
            name,
            ["apt-get", "install", "--yes", "--no-install-recommends", packages.debian],
            env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
        )
    elif packages.conda and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--prefix", TOOLS / name]
        run_installer(name, [*create, "--channel", "conda-forge", packages.conda])


@cache
def _update_apt():
    # One unreachable source fails the update, although the installation may still succeed.
    subprocess.run(["apt-get", "update"], capture_output=True)
