"""A promotion or an undo from an outdated page must not revert or redo another change."""

from playwright.sync_api import expect

from tests.support.browser import POLICY, navigate_to
from tests.support.operations import connect_config_map
from triage.policy.loading import load_policy
from worker.config.overrides import Override, get_override, set_override
from worker.config.policies import apply_policy, get_active_version
from worker.config.shadow import start_shadow


def test_promotion_after_a_policy_change_is_refused_and_shows_the_diff(deployment, admin_page):
    config_map = connect_config_map(deployment)
    shadow_policy, later_policy = (
        load_policy(deployment.write_policy(text, "other.toml"))
        for text in (POLICY.replace("cost = 3", "cost = 20"), f"{POLICY}[capacity]\nreviews = 40")
    )
    start_shadow(config_map, shadow_policy, "risk-lead", None)
    navigate_to(admin_page, "Policy")
    admin_page.on("dialog", lambda dialog: dialog.accept())
    expect(admin_page.get_by_role("button", name="Promote it")).to_be_visible()

    admin_page.route("**/policy", lambda route: route.abort())  # The page stays stale.
    apply_policy(config_map, later_policy, "colleague", None)
    admin_page.get_by_role("button", name="Promote it").click()
    expect(admin_page.locator("#toast")).to_contain_text("Nothing was promoted")
    admin_page.unroute("**/policy")
    expect(admin_page.locator("#conflict ins")).to_have_text(["+ capacity.reviews = 40"])
    expect(admin_page.locator(".heading code")).to_have_text(later_policy.version)

    admin_page.get_by_role("button", name="Discard that change and promote").click()
    expect(admin_page.locator(".heading code")).to_have_text(shadow_policy.version)
    config_map.sync()
    assert get_active_version(config_map) == shadow_policy.version


def test_stale_or_repeated_undo_changes_nothing(deployment, admin_page):
    config_map = connect_config_map(deployment)
    toast = admin_page.locator("#toast")
    set_override(config_map, Override(5), "first-author", None)
    first_override = get_override(config_map)
    assert first_override.reviews == 5
    navigate_to(admin_page, "History")
    expect(
        admin_page.get_by_role("button", name="Undo the capacity change that first")
    ).to_be_visible()

    admin_page.route("**/history", lambda route: route.abort())  # The page stays stale.
    set_override(config_map, Override(9), "second-author", None)
    admin_page.get_by_role("button", name="Undo").click()
    expect(toast).to_contain_text("Nothing was undone")
    admin_page.unroute("**/history")

    admin_page.get_by_role("button", name="Undo the capacity change that second").dblclick(
        delay=150
    )
    expect(toast).to_contain_text("You undid the capacity change that second-author made")
    with admin_page.expect_event("dialog") as dialog_info:
        admin_page.once("dialog", lambda dialog: dialog.dismiss())
        admin_page.get_by_role("button", name="Redo").click()
    assert dialog_info.value.message.startswith("Redo the capacity change that risk-lead undid")
    config_map.sync()
    assert get_override(config_map) == first_override
