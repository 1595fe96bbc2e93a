import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    LIST_KEY,
    POLICY,
    locate_figure,
    navigate_to,
    open_cases,
    sign_in,
    start_worker,
    wait_for_case,
    wait_for_final_decisions,
)
from tests.support.operations import connect_config_map, create_token
from tests.support.policies import (
    get_outcomes,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from worker.config.calibration_report import (
    CalibrationBin,
    ModelCalibration,
    publish_calibration_report,
)

NOON_S = 1_700_049_600


def test_overview_adds_up_and_a_change_of_capacity_reaches_the_stream(deployment, new_page):
    """Each review gains 11."""
    deployment.write_policy(make_policy_toml("1h", reviews=3, window="1d"))
    worker, other = (start_worker(deployment) for _ in range(2))
    deployment.send(
        make_review_transaction(f"tx-{index}", timestamp=NOON_S + index) for index in range(20)
    )
    deployment.wait_for("decisions", 20)
    token = create_token(deployment, "analyst-1", "analyst")
    for case_id, verdict in (("tx-0", "fraud"), ("tx-1", "genuine")):
        other.call("POST", f"/api/cases/{case_id}/verdict", {"verdict": verdict}, token=token)
    deployment.send([make_low_risk_transaction("later", timestamp=NOON_S + 4000)])
    page = sign_in(new_page(), worker, create_token(deployment, "risk-lead", "admin"))

    expect(locate_figure(page, "Expired")).to_have_text("1")
    expect(locate_figure(page, "Open cases")).to_have_text("0")
    expect(locate_figure(page, "Slots used")).to_have_text("3 of 3")
    expect(locate_figure(page, "Gain needed to win a slot")).to_have_text("No slot")
    expect(locate_figure(page, "Saved by reviews")).to_have_text("22.00 EUR")
    expect(locate_figure(page, "One more analyst")).to_have_text("+187 EUR")  # Only 17 are left.
    expect(page.locator(".cost-comparison dd:first-of-type")).to_have_text(["690", "280", "258"])
    row = page.get_by_role("row", name="analyst-1").locator(".number")
    expect(row).to_contain_text(["2", "1", "1", "1", "22.00"])
    expect(page.get_by_role("img", name="1 genuine, 1 fraud, 1 expired")).to_be_visible()

    navigate_to(page, "Capacity")
    page.get_by_role("spinbutton").fill("5")
    cost = page.get_by_role("row", name="Expected cost").get_by_role("cell")
    expect(cost).to_have_text(["247", "225", "−22"])
    page.get_by_role("spinbutton").fill("9")
    expect(cost).to_have_text(["247", "181", "−66"])
    page.get_by_label("Until").select_option("1h")  # No case arrived in the sample's last hour.
    expect(page.get_by_role("columnheader", name="With a change for 1")).to_be_visible()
    expect(cost).to_have_text(["247", "247", "0"])
    page.get_by_role("spinbutton").fill("5")
    page.get_by_label("Until").select_option("date")
    page.get_by_label("End, in UTC").fill("2001-01-01T00:00")
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("alert")).to_contain_text("it must lie ahead")
    page.get_by_label("Until").select_option("4h")
    page.get_by_label("Reason").fill("help from support")
    page.get_by_role("button", name="Apply").click()
    expect(locate_figure(page, "Active capacity")).to_have_text("5 per day")
    expect(page.locator(".changes")).to_contain_text("help from support")

    override = other.call("GET", "/api/capacity", token=token).json["override"]
    assert override["until_ms"] / 1000 == pytest.approx(time.time() + 4 * 3600, abs=600)
    deployment.send(
        make_review_transaction(f"more-{index}", timestamp=NOON_S + 4001) for index in range(3)
    )
    more = deployment.wait_for("decisions", lambda records: records[-1]["id"] == "more-2")[-3:]
    assert [record["reason"] for record in more] == ["uncertain", "uncertain", "capacity"]

    navigate_to(page, "History")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".changes li").first).to_contain_text("to the policy's number")
    assert other.call("GET", "/api/capacity", token=token).json["reviews"] == 3

    # Two whole days, with room for 10 and for 2 more reviews; then part of a day.
    for day, case_count in ((1, 30), (2, 5), (3, 30)):
        time_s = NOON_S + day * 86_400
        deployment.send(
            make_review_transaction(f"{day}-{index}", timestamp=time_s)
            for index in range(case_count)
        )
    navigate_to(page, "Overview")
    page.get_by_label("Reviews that one analyst does per day").fill("10")
    page.get_by_role("button", name="Estimate").click()
    expect(locate_figure(page, "One more analyst")).to_have_text("+66.00 EUR")
    expect(page.get_by_text("Estimated saving a day")).to_be_visible()
    # Only the last day's 30 transactions count, 3 of them reviews.
    expect(page.locator(".cost-comparison dd:first-of-type")).to_have_text(["1,035", "420", "387"])


def test_shadow_is_compared_promoted_and_undone(deployment, worker, admin_page):
    navigate_to(admin_page, "Policy")
    before = admin_page.locator(".heading code").inner_text()
    shadow_file = deployment.write_policy(POLICY.replace("cost = 3", "cost = 20"), "shadow.toml")
    assert deployment.run_command("shadow", "start", shadow_file, env=LIST_KEY).returncode == 0
    expect(admin_page.locator("ins")).to_contain_text("cost = 20")
    deployment.send(
        [
            make_review_transaction("tx"),
            *(make_low_risk_transaction(f"tx-{index}") for index in range(3)),
        ]
    )
    expect(locate_figure(admin_page, "Disagrees on")).to_have_text("25%")
    expect(locate_figure(admin_page, "Would save, if it is right")).to_have_text(
        "6.00 EUR"
    )  # 20 − 14
    expect(locate_figure(admin_page, "Would save, if it is wrong")).to_have_text("−11.00 EUR")

    admin_page.on("dialog", lambda dialog: dialog.accept())
    admin_page.get_by_role("button", name="Promote it").click()
    expect(admin_page.locator(".heading code")).not_to_have_text(before)
    navigate_to(admin_page, "History")
    admin_page.get_by_role("button", name="Undo").click()
    expect(admin_page.locator(".changes li").first).to_contain_text(f"to {before}")
    deployment.send([make_review_transaction("after")])
    assert deployment.wait_for("decisions", 5)[-1]["policy_version"] == before


def test_value_is_blocked_looked_up_and_removed_and_is_in_no_url(deployment, admin_page):
    urls = []
    admin_page.on("request", lambda request: urls.append(request.url))
    navigate_to(admin_page, "Lists")
    admin_page.get_by_label("one a line").fill("secret-1\n\n secret-2 \n")
    admin_page.get_by_label("Reason").fill("card testing")
    admin_page.get_by_role("button", name="Add").click()
    expect(locate_figure(admin_page, "Blocked")).to_have_text("2")

    admin_page.get_by_label("Value", exact=True).fill("secret-1")
    admin_page.get_by_role("button", name="Look up").click()
    expect(admin_page.locator("#look-up-result")).to_contain_text("card testing")
    admin_page.get_by_label("Why remove it").fill("the owner called")
    admin_page.get_by_role("button", name="Remove it").click()
    expect(admin_page.locator("#look-up-result")).to_contain_text("On no list")
    expect(admin_page.locator("#look-up-result")).to_contain_text("the owner called")
    deployment.send(
        make_low_risk_transaction(name, customer=name) for name in ("secret-1", "secret-2")
    )
    assert get_outcomes(wait_for_final_decisions(deployment, 2)) == [
        ("secret-1", "approve", "threshold"),
        ("secret-2", "decline", "list"),
    ]
    assert urls and not any("secret" in url for url in urls)


def test_broken_model_shows_as_drift_a_tripped_brake_and_miscalibration(deployment, new_page):
    brake = '[brake]\nmax_decline_rate = 0.5\nthen = "alert"\nover = 100\n'
    deployment.write_policy(make_policy_toml() + brake)
    worker = start_worker(deployment)
    earlier_s = time.time() - 3 * 3600
    recent_s = time.time() - 60
    deployment.send(
        make_low_risk_transaction(f"a-{index}", model_version="v1", timestamp=earlier_s)
        for index in range(200)
    )
    deployment.send(
        make_review_transaction(f"b-{index}", score=0.999, model_version="v2", timestamp=recent_s)
        for index in range(200)
    )
    calibration = ModelCalibration(
        "v1", 900, 9, 30, 450, 1500, [CalibrationBin(0, 0.1, 900, 9, 30)], False, "too low"
    )
    publish_calibration_report(connect_config_map(deployment), 0, [calibration])
    page = sign_in(new_page(), worker, create_token(deployment, "risk-lead", "admin"))

    page.get_by_role("link", name="Look at the model").click()
    expect(page.locator(".model header")).to_have_text(
        ["Model v2NewShifted", "Model v1Probabilities too low"]
    )
    expect(page.locator(".model").last.locator("dd")).to_contain_text(["450 EUR", "1,500 EUR"])
    deployment.send(
        make_low_risk_transaction(f"c-{index}", model_version="v2") for index in range(200)
    )
    expect(page.locator(".timeline b")).to_have_text(["Released", "Tripped"])
    expect(page.get_by_text("The brake has tripped")).to_have_count(0)


_FIND_UNNAMED_CONTROLS = """() =>
    [...document.querySelectorAll("a, button, input, select, textarea, [role=img]")]
    .filter((element) => element.checkVisibility())
    .filter(({ ariaLabel, labels, innerText }) =>
        !(ariaLabel || labels?.length || innerText?.trim()))
    .map((element) => element.outerHTML)"""


def test_every_page_fits_a_phone_and_names_its_controls(deployment, worker, new_page):
    page = new_page(viewport={"width": 360, "height": 700}, color_scheme="dark")
    sign_in(page, worker, create_token(deployment, "risk-lead", "admin"))
    long_text = "x" * 250

    def visit_all():
        for name in ("Overview", "Cases", "Capacity", "Policy", "Model", "Lists", "History"):
            navigate_to(page, name)
            check_page()

    def check_page():
        assert page.evaluate("document.documentElement.scrollWidth") == 360, page.url
        assert page.evaluate(_FIND_UNNAMED_CONTROLS) == []

    visit_all()
    open_cases(
        deployment,
        worker,
        [make_review_transaction(long_text, 123_456_789, shop={"name": long_text}, customer=1)],
    )
    visit_all()
    navigate_to(page, "Review")
    wait_for_case(page, long_text)
    check_page()
    expect(page.get_by_role("button", name="Fraud")).to_be_in_viewport()
