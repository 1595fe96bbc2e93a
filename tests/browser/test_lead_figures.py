"""Overview, History and Policy show what was decided and what is active."""

from playwright.sync_api import expect

from tests.support.browser import locate_figure, navigate_to, sign_in, start_worker
from tests.support.operations import connect_config_map, create_token
from tests.support.policies import make_policy_toml, make_review_transaction
from triage.policy.loading import load_policy
from worker.config.overrides import Override, set_override
from worker.config.policies import apply_policy, get_active_version

FRIDAY_S = 1_700_179_200  # 17 November 2023, 00:00 UTC.
MONDAY_S = FRIDAY_S + 3 * 86_400
HOUR_S = 3600
POLICY = f"""{make_policy_toml("4h")}
[lists]
fields = ["customer"]

[capacity]
rank_by = "arrival"

[[capacity.shifts]]
days = ["mon", "tue", "wed", "thu", "fri"]
start = "09:00"
end = "17:00"
reviews = 8
"""


def test_pages_follow_shifts_lists_and_policy_changes(deployment, new_page):
    """A transaction costs 34.5 if approved, 14 if declined and 3 if reviewed."""
    deployment.write_policy(POLICY)
    worker = start_worker(deployment)
    token = create_token(deployment, "risk-lead", "admin")
    page = sign_in(new_page(), worker, token)
    costs = page.locator(".cost-comparison dd:first-of-type")
    needed_gain = locate_figure(page, "Gain needed to win a slot")

    # Friday evening: one transaction is on the allow list, and the other is refused a slot.
    page.request.post(
        f"{worker.url}/api/lists/add",
        data={"kind": "allow", "field": "customer", "values": ["known"]},
        headers={"Authorization": f"Bearer {token}"},
        fail_on_status_code=True,
    )
    evening_s = FRIDAY_S + 18 * HOUR_S
    deployment.send(
        make_review_transaction(name, timestamp=evening_s, customer=name)
        for name in ("known", "unknown")
    )
    assert {record["reason"] for record in deployment.wait_for("decisions", 2)} == {
        "list",
        "capacity",
    }
    expect(costs).to_have_text(["69.00", "48.50", "48.50"])
    expect(needed_gain).to_have_text("No slot")
    expect(page.locator("main")).to_contain_text("No case opens until 20 Nov, 05:00")
    expect(page.locator("main")).to_contain_text("The next shift starts 20 Nov, 09:00")
    expect(page.locator("main")).not_to_contain_text("left in this shift")
    output = deployment.run_command("capacity", "show").stdout
    assert "next shift" in output and "nothing can until 2023-11-20 05:00" in output

    # Monday at 05:30: a review takes an hour, so only one case can be reached by 09:30.
    deployment.send([make_review_transaction("early", timestamp=MONDAY_S + 5.5 * HOUR_S)])
    expect(costs).to_have_text(["34.50", "14.00", "3.00"])
    expect(needed_gain).to_have_text("No slot")
    deployment.send([make_review_transaction("later", timestamp=MONDAY_S + 9 * HOUR_S)])
    expect(needed_gain).to_have_text("Any")
    expect(page.locator("main")).to_contain_text("8 h left in this shift")

    config_map = connect_config_map(deployment)
    config_map.sync()
    first_version = get_active_version(config_map)
    new_file = deployment.write_policy(POLICY.replace("cost = 3", "cost = 20"), "new.toml")
    set_override(config_map, Override(5), "colleague", None)
    apply_policy(config_map, load_policy(new_file), "colleague", None)
    navigate_to(page, "History")
    change = page.locator(".changes li").filter(has=page.locator("pre")).first
    expect(change.locator("del, ins")).to_contain_text(["review.cost = 3", "review.cost = 20"])
    change.get_by_role("link", name=first_version).click()
    expect(page.locator(".heading")).to_contain_text(f"{first_version}, which is not active")
    expect(page.get_by_role("region", name="The policy as TOML")).to_contain_text("cost = 3")
    page.get_by_role("link", name="Show the active policy").click()
    expect(page.locator("#override")).to_contain_text("5 reviews per shift, until it is cleared")

    navigate_to(page, "History")
    page.on("dialog", lambda dialog: dialog.accept())
    change.get_by_label("Why undo it").fill("the fee was a typo")
    change.get_by_role("button", name="Undo").click()
    expect(page.locator(".changes li").first).to_contain_text(
        "undo of a change by colleague: the fee was a typo"
    )
