import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = (Path(__file__).parents[3] / "docs" / "tutorial.md").read_text(encoding="utf-8")


@pytest.mark.subprocess
def test_tutorial_commands_print_the_documented_output(tmp_path):
    for name, content in re.findall(r"Save this as `(.+?)`.*?```\w+\n(.*?)```", TUTORIAL, re.S):
        (tmp_path / name).write_text(content)
    sessions = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.S))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for step in re.split(r"^\$ ", sessions, flags=re.M)[1:]:
        command, expected_stdout = step.split("\n", 1)
        process = subprocess.run(
            command, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True
        )
        assert (process.returncode, process.stdout.decode()) == (0, expected_stdout), process.stderr
    for expected_text in (
        "45,950.00",
        "252,000.00",
        "146,100.00",
        '"0.05": 47800.0',
        "decline 629",
    ):
        assert expected_text in sessions
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
