from playwright.sync_api import expect

from tests.support.browser import (
    POLICY,
    navigate_to,
    open_cases,
    sign_in,
    start_worker,
    wait_for_case,
    wait_for_final_decisions,
)
from tests.support.operations import create_token
from tests.support.policies import get_outcomes, make_low_risk_transaction, make_review_transaction
from tests.support.services import Deployment, Redis, wait_until


def test_keyboard_review_produces_final_decisions(deployment, new_page):
    deployment.write_policy(POLICY)
    worker = start_worker(deployment, "wall")
    amounts = {"small": 100, "large": 900, "middle": 200}
    open_cases(
        deployment,
        worker,
        [make_review_transaction(case_id, amount) for case_id, amount in amounts.items()],
    )
    page = sign_in(new_page(), worker, create_token(deployment, "analyst-1", "analyst"))

    wait_for_case(page, "large")
    expect(page.locator(".amount")).to_have_text("900.00 EUR")
    expect(page.locator(".key-figures dd")).to_have_text(["30%", "915.00 EUR", "100.00 EUR"])
    expect(page.locator(".band")).to_contain_text("Review, 0.33% to 97%")  # 3/915, 1 − 3/100
    expect(page.locator(".facts")).to_contain_text("23 h 5")
    page.keyboard.press("n")
    page.keyboard.type("figs and gifts")  # No letter of a note is a shortcut.
    page.keyboard.press("Escape")
    page.keyboard.press("f")

    wait_for_case(page, "middle")
    expect(page.get_by_label("Note")).to_have_value("")
    page.keyboard.press("s")
    wait_for_case(page, "small")
    page.keyboard.press("g")
    page.get_by_role("button", name="Show skipped cases again").click()
    wait_for_case(page, "middle")
    page.get_by_role("button", name="Genuine").click()
    expect(page.get_by_text("No case is waiting")).to_be_visible()

    assert [
        (record["id"], record["action"], record["reviewer"])
        for record in wait_for_final_decisions(deployment, 3)
    ] == [
        ("large", "decline", "analyst-1"),
        ("small", "approve", "analyst-1"),
        ("middle", "approve", "analyst-1"),
    ]
    page.keyboard.press("/")
    page.keyboard.type(" large\n")
    expect(page.locator(".timeline")).to_contain_text("Judged fraud by analyst-1")
    expect(page.locator("blockquote")).to_have_text("figs and gifts")
    page.get_by_label("Find a case by id").fill("never seen")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No case has this id")).to_be_visible()


def test_open_page_renews_its_lease_and_reports_a_case_closed_elsewhere(
    deployment, worker, analyst_page
):
    token = create_token(deployment, "analyst-2", "analyst")

    def get_case(case_id):
        return worker.call("GET", f"/api/cases/{case_id}", token=token).json

    deployment.send([make_review_transaction("judged")])
    wait_for_case(analyst_page, "judged")
    first_end_ms = get_case("judged")["lease_until_ms"]
    analyst_page.get_by_label("Note").fill("half a thought")
    wait_until(lambda: get_case("judged")["lease_until_ms"] > first_end_ms)
    expect(analyst_page.get_by_label("Note")).to_have_value("half a thought")

    worker.call("POST", "/api/cases/judged/verdict", {"verdict": "fraud"}, token=token)
    expect(analyst_page.get_by_role("alert")).to_contain_text(
        "ended elsewhere. analyst-2 judged it"
    )
    deployment.send([make_review_transaction("cancelled")])
    analyst_page.get_by_role("button", name="Next case").click()
    wait_for_case(analyst_page, "cancelled")
    worker.call("POST", "/api/cases/cancelled/cancel", token=token)
    expect(analyst_page.get_by_role("alert")).to_contain_text("The transaction was cancelled")

    deployment.send([make_review_transaction("left")])
    analyst_page.keyboard.press("s")
    wait_for_case(analyst_page, "left")
    analyst_page.get_by_role("button", name="Sign out").click()
    expect(analyst_page.get_by_label("Token")).to_be_visible()
    assert "holder" not in get_case("left")


def test_text_of_a_transaction_stays_text_and_any_id_can_be_judged(deployment, worker, new_page):
    markup = "\"'><img src=x onerror=alert(1)>&{id}"
    shop = {"name": markup}
    cases = [
        make_review_transaction(markup, 900, shop=shop, segment=markup),
        make_review_transaction("..", customer="c-1"),
    ]
    open_cases(deployment, worker, cases)
    page = sign_in(new_page(), worker, create_token(deployment, markup, "analyst"))

    wait_for_case(page, markup)
    expect(page.locator(".details dd").first).to_have_text(markup)
    encoded = "%22%27%3E%3Cimg%20src%3Dx%20onerror%3Dalert%281%29%3E%26%7Bid%7D"
    expect(page.get_by_role("link", name="Open in your system")).to_have_attribute(
        "href", f"https://office.example/transactions/{encoded}?shop={encoded}"
    )
    page.get_by_label("Note").fill(markup)
    page.get_by_role("button", name="Fraud").click()

    wait_for_case(page, "..")
    expect(page.get_by_role("link", name="Open in your system")).to_have_count(0)
    expect(page.get_by_role("button", name="Allow this customer")).to_have_count(0)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Block this customer").click()
    expect(page.locator(".case-lists")).to_contain_text("Blocked")
    page.get_by_role("button", name="Genuine").click()
    wait_for_final_decisions(deployment, 2)
    deployment.send([make_low_risk_transaction("later", customer="c-1")])
    assert get_outcomes(wait_for_final_decisions(deployment, 3)) == [
        (markup, "decline", "verdict"),
        ("..", "approve", "verdict"),
        ("later", "decline", "list"),
    ]

    navigate_to(page, "Cases")
    page.get_by_role("link", name="Closed").click()
    page.get_by_role("link", name=markup).click()
    expect(page.locator("blockquote")).to_have_text(markup)
    expect(page.locator("main img")).to_have_count(0)


def test_verdicts_work_without_redis_and_a_stopped_worker_is_reported(kafka, new_page):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        deployment.write_policy(POLICY)
        worker = start_worker(deployment)
        open_cases(
            deployment,
            worker,
            [make_review_transaction("held", 900), make_review_transaction("waiting")],
        )
        page = sign_in(new_page(), worker, create_token(deployment, "risk-lead", "admin"))
        navigate_to(page, "Review")
        wait_for_case(page, "held")

        redis.stop()
        expect(page.locator("#banners")).to_contain_text("Redis is unreachable")
        page.keyboard.press("f")
        page.get_by_role("link", name="See open cases").click()
        page.get_by_role("link", name="waiting").click()
        page.wait_for_url("**/case?id=waiting")
        page.get_by_role("button", name="Genuine").click()
        expect(page.locator(".timeline")).to_contain_text("Judged genuine")
        assert get_outcomes(wait_for_final_decisions(deployment, 2)) == [
            ("held", "decline", "verdict"),
            ("waiting", "approve", "verdict"),
        ]
        for name in ("Policy", "Model", "Lists", "History", "Overview"):
            navigate_to(page, name)
        expect(page.get_by_role("row", name="risk-lead")).to_be_visible()

        worker.stop()
        expect(page.get_by_text("The worker does not respond")).to_be_visible()
