"""A promotion or an undo must not revert a change that its author has not seen."""

import uuid

import pytest

from tests.support.policies import make_policy_toml
from tests.support.services.worker import run_command
from triage.policy.loading import load_policy
from triage.policy.rendering import diff_policies
from worker.config.changes import ConflictError, get_history
from worker.config.overrides import Override, get_override, set_override
from worker.config.policies import apply_policy, get_active_version
from worker.config.replicated_map import Put, ReplicatedMap
from worker.config.shadow import get_shadow_run, promote_shadow_policy, start_shadow
from worker.config.undo import find_undoable_changes, revert_change
from worker.redis.client import RedisClient

BASE_TOML = make_policy_toml(reviews=10)


@pytest.fixture
def name():
    return f"stale-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def policies(tmp_path):
    def parse_policy(text):
        (path := tmp_path / "policy.toml").write_text(text)
        return load_policy(path)

    return {
        "base": parse_policy(BASE_TOML),
        "shadow": parse_policy(BASE_TOML.replace("cost = 3", "cost = 20")),
        "later": parse_policy(make_policy_toml(reviews=40)),
        "latest": parse_policy(make_policy_toml(reviews=50)),
        "holdout": parse_policy(
            f"{BASE_TOML}\n[holdout]\nshare = 0.01\ndaily_budget = 50\nmax_amount = 9"
        ),
    }


@pytest.fixture
def config_map(redis_server, name, policies):
    config_map = ReplicatedMap(RedisClient(redis_server.url, name, 60))
    apply_policy(config_map, policies["base"], "lead", None)
    return config_map


def get_latest_change_id(config_map):
    return next(iter(get_history(config_map)))


def inject_before_write(monkeypatch, config_map, concurrent_change):
    """Run `concurrent_change` on another client, between the next check and its write."""
    write = config_map._write

    def write_after_change(puts):
        monkeypatch.setattr(config_map, "_write", write)
        concurrent_change(ReplicatedMap(config_map.redis))
        return write(puts)

    monkeypatch.setattr(config_map, "_write", write_after_change)


def test_diff_lists_changed_added_and_removed_settings_by_key_path(policies):
    assert diff_policies(policies["base"], policies["base"]) == []
    assert diff_policies(policies["holdout"], policies["later"]) == [
        "- capacity.reviews = 10",
        "+ capacity.reviews = 40",
        "- holdout.daily_budget = 50.0",
        "- holdout.max_amount = 9.0",
        "- holdout.share = 0.01",
    ]
    assert "+ holdout.share = 0.01" in diff_policies(policies["base"], policies["holdout"])


def test_promote_command_prints_the_conflicting_diff_and_accepts_replace(
    redis_server, name, config_map, policies
):
    def run_shadow_command(*arguments):
        return run_command("shadow", *arguments, "--redis", redis_server.url, "--name", name)

    start_shadow(config_map, policies["shadow"], "lead", None)
    apply_policy(config_map, policies["later"], "colleague", None)

    rejection = run_shadow_command("promote")
    assert rejection.returncode == 2
    assert "  - capacity.reviews = 10\n  + capacity.reviews = 40\n" in rejection.stderr
    assert "  + review.cost = 20.0\n" in rejection.stderr
    assert f"--replace {policies['later'].version}" in rejection.stderr
    assert "+ capacity.reviews = 40" in run_shadow_command("show").stderr
    config_map.sync()
    assert get_active_version(config_map) == policies["later"].version and get_shadow_run(
        config_map
    )

    assert run_shadow_command("promote", "--replace", policies["later"].version).returncode == 0
    config_map.sync()
    assert get_active_version(config_map) == policies["shadow"].version and not get_shadow_run(
        config_map
    )


@pytest.mark.parametrize("has_base_version", [True, False])
@pytest.mark.parametrize(
    ("applied_names", "is_refused"),
    [
        ([], False),
        (["later"], True),
        (["later", "latest"], True),
        (["later", "base"], False),
        (["later", "shadow"], False),
    ],
)
def test_promotion_is_refused_only_if_it_would_replace_a_change(
    config_map, policies, has_base_version, applied_names, is_refused
):
    for policy_name in ("latest", "base"):  # Changes before the start are not conflicts.
        apply_policy(config_map, policies[policy_name], "lead", None)
    start_shadow(config_map, policies["shadow"], "lead", None)
    if not has_base_version:
        shadow_run = get_shadow_run(config_map)
        config_map.update(
            lambda _: {
                "shadow": Put({"version": shadow_run.version, "since_ms": shadow_run.since_ms})
            }
        )
    for policy_name in applied_names:
        apply_policy(config_map, policies[policy_name], "colleague", None)

    if is_refused:
        with pytest.raises(ConflictError, match=f"changed from {policies['base'].version} to"):
            promote_shadow_policy(config_map, "lead", None)
    else:
        promote_shadow_policy(config_map, "lead", None)
    expected_policy = policies[applied_names[-1] if is_refused else "shadow"]
    assert get_active_version(config_map) == expected_policy.version


def test_replace_does_not_cover_a_concurrent_change(config_map, policies, monkeypatch):
    start_shadow(config_map, policies["shadow"], "lead", None)
    with pytest.raises(ConflictError, match="the version to replace is 'typo'"):
        promote_shadow_policy(config_map, "lead", None, replaced_version="typo")
    apply_policy(config_map, policies["later"], "colleague", None)
    inject_before_write(
        monkeypatch, config_map, lambda other: apply_policy(other, policies["latest"], "ci", None)
    )
    with pytest.raises(ConflictError, match=r"\+ capacity.reviews = 50"):
        promote_shadow_policy(config_map, "lead", None, replaced_version=policies["later"].version)
    assert get_active_version(config_map) == policies["latest"].version


def test_undo_is_refused_if_another_change_precedes_its_write(config_map, policies, monkeypatch):
    apply_policy(config_map, policies["later"], "lead", None)
    inject_before_write(
        monkeypatch, config_map, lambda other: apply_policy(other, policies["latest"], "ci", None)
    )
    with pytest.raises(ConflictError):
        revert_change(config_map, get_latest_change_id(config_map), "lead")
    assert get_active_version(config_map) == policies["latest"].version


def test_only_one_of_two_concurrent_undos_succeeds(config_map, monkeypatch):
    set_override(config_map, Override(5), "lead", None)
    change_id = get_latest_change_id(config_map)
    inject_before_write(
        monkeypatch, config_map, lambda other: revert_change(other, change_id, "ci")
    )
    with pytest.raises(ConflictError):
        revert_change(config_map, change_id, "lead")
    assert get_override(config_map) is None


def test_undo_of_an_expired_override_is_refused(config_map):
    now_ms = config_map.sync()
    set_override(config_map, Override(5, now_ms), "lead", None)
    change_id = get_latest_change_id(config_map)
    assert list(find_undoable_changes(config_map, now_ms - 1)) == [change_id]
    with pytest.raises(ConflictError, match="nothing was undone"):
        revert_change(config_map, change_id, "lead")
