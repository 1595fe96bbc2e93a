import time

from playwright.sync_api import expect

from tests.support.browser import open_cases, wait_for_final_decisions
from tests.support.policies import make_low_risk_transaction, make_review_transaction


def test_case_page_predicts_and_reports_the_decline_of_a_blocked_case(
    deployment, worker, analyst_page
):
    start_s = time.time() - 2 * 86_400
    open_cases(
        deployment,
        worker,
        [make_review_transaction("tx", score=0.1, customer="c-1", timestamp=start_s)],
    )
    analyst_page.goto(f"{worker.url}/case?id=tx")
    case_card = analyst_page.locator("#case")
    expect(case_card).to_contain_text("this transaction is approved at its deadline")

    analyst_page.once("dialog", lambda dialog: dialog.accept())
    analyst_page.get_by_role("button", name="Block this customer").click()
    expect(case_card).to_contain_text("this transaction is declined at its deadline")

    deployment.send([make_low_risk_transaction("later", timestamp=start_s + 86_401)])
    assert wait_for_final_decisions(deployment, 2)[1]["reason"] == "list"
    expect(case_card).to_contain_text("with a blocked value, so the transaction was declined")
    expect(case_card).to_contain_text("this transaction was declined at its deadline")
    expect(case_card.locator("header .pill")).to_have_text("Expired")
