import re
import shlex
import tomllib
from pathlib import Path
from textwrap import dedent

import pytest
import typer

from triage.policy.loading import parse_policy
from worker.cli.main import build_cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
REQUIRED_TABLES = {
    "costs": 'currency = "EUR"\nfalse_positive = { fixed = 1 }\nfalse_negative = { fixed = 9 }',
    "scores": "calibrated = true",
    "review": "cost = 3",
}


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def read_samples(page, *languages):
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    return [dedent(code) for language, code in blocks if language in languages]


def read_command_lines():
    """What follows `fraud-triage` where it is the program, and not a name given to kubectl."""
    code = "".join(sample for page in PAGES for sample in read_samples(page, "sh", "console"))
    lines = re.findall(r"(?:^|\$[ (]|-- |exec worker )fraud-triage ([^|>)\n]+)", code, re.M)
    assert lines
    return sorted({line.strip() for line in lines})


def read_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_resolves():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\((?!http)(.+?)\)", read_prose(p))]

    def is_resolvable(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in read_anchors(target))

    assert links
    assert [(page.name, link) for page, link in links if not is_resolvable(page, link)] == []


def test_every_file_that_the_manual_names_exists():
    text = "".join(map(read_prose, PAGES))
    paths = re.findall(r"`((?:triage|worker|deploy|tests)/[\w./-]*)`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("line", read_command_lines())
def test_every_command_parses(line, monkeypatch):
    monkeypatch.setenv("FRAUD_TRIAGE_KAFKA", "localhost:9092")
    monkeypatch.setenv("FRAUD_TRIAGE_REDIS", "redis://localhost:6379")
    command = typer.main.get_command(build_cli())
    words = shlex.split(line, comments=True)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context(command.name, words)


def test_every_policy_sample_loads(tmp_path):
    (calibration,) = (s for page in PAGES for s in read_samples(page, "json") if '"platt"' in s)
    (tmp_path / "calibration.json").write_text(calibration)
    policies = [sample for page in PAGES for sample in read_samples(page, "toml")]
    assert policies
    for sample in policies:
        given = tomllib.loads(sample)
        rest = (
            f"[{name}]\n{keys}\n" for name, keys in REQUIRED_TABLES.items() if name not in given
        )
        parse_policy(sample + "".join(rest), tmp_path)
