"""A command with a --name that Redis does not know."""

import pytest


@pytest.mark.parametrize("command", ["queue list", "queue claim", "token list", "policy history"])
def test_unknown_name_is_an_error(deployment, command):
    result = deployment.run_command(*command.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert f"no deployment named {deployment.name}; check --name" in result.stderr
