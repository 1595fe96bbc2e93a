"""A session ends for every tab, every worker and every copy of its cookie."""

import re

from playwright.sync_api import expect

from tests.support.browser import (
    POLICY,
    open_cases,
    sign_in,
    start_worker,
    wait_for_case,
    wait_for_final_decisions,
)
from tests.support.operations import create_token
from tests.support.policies import make_review_transaction
from tests.support.services import Deployment, Redis, wait_until

CONSOLE_HEADERS = {"X-Requested-With": "console"}


def test_tabs_record_the_displayed_user_and_accept_large_cookies(deployment, worker, new_page):
    open_cases(deployment, worker, [make_review_transaction("tx")])
    page = new_page()
    foreign_cookies = {f"other-{index}": f'{{"a":"{"secret" * 600}"}}' for index in range(8)}
    page.context.add_cookies(
        [
            {"name": name, "value": value, "url": worker.url}
            for name, value in foreign_cookies.items()
        ]
    )
    sign_in(page, worker, create_token(deployment, "分析 1%", "analyst"))
    wait_for_case(page, "tx")
    page.get_by_label("Note").fill("first user's note")  # The focus prevents a reload.

    second_tab = page.context.new_page()
    sign_in(second_tab, worker, create_token(deployment, "analyst-2", "analyst"))
    second_tab.close()
    expect(page.locator("#signed-out")).to_be_visible()
    expect(page.locator(".user-name bdi")).to_have_text("分析 1%")
    with page.expect_response("**/give_verdict?id=tx") as response_info:
        page.get_by_role("button", name="Fraud").dispatch_event("click")
    assert response_info.value.status == 409

    page.keyboard.press("Escape")
    expect(page.locator(".user-name bdi")).to_have_text("analyst-2")
    page.goto(f"{worker.url}/case?id=tx")
    wait_for_case(page, "tx")
    expect(page.get_by_label("Note")).to_have_value("")
    page.get_by_role("button", name="Genuine").click()
    (decision,) = wait_for_final_decisions(deployment, 1)
    assert (decision["action"], decision["reviewer"]) == ("approve", "analyst-2")

    (cookie,) = (item for item in page.context.cookies() if item["name"] not in foreign_cookies)
    copy = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert worker.call("GET", "/cases", headers=copy).status == 200
    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url(re.compile("/login"))
    assert worker.call("GET", "/cases", headers=copy).status == 303
    assert worker.call("POST", "/actions/claim_case", headers=copy | CONSOLE_HEADERS).status == 401

    assert worker.call("GET", "/cases", headers={"Cookie": "a=secret\x01"}).status == 400
    wait_until(lambda: "malformed HTTP request" in worker.read_log())
    assert "secret" not in worker.read_log()


def test_sign_out_reaches_other_workers_with_and_without_redis(kafka):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        deployment.write_policy(POLICY)
        workers = [start_worker(deployment), start_worker(deployment)]
        token = create_token(deployment, "analyst-1", "analyst")

        def create_session():
            response = workers[0].call("POST", "/session", token=token, headers=CONSOLE_HEADERS)
            return CONSOLE_HEADERS | {"Cookie": response.headers["Set-Cookie"].split(";")[0]}

        def get_statuses(headers):
            return [worker.call("GET", "/review", headers=headers).status for worker in workers]

        def assert_sign_out_is_replicated(headers):
            assert get_statuses(headers) == [200, 200]
            assert workers[0].call("DELETE", "/session", headers=headers).status == 204
            assert get_statuses(headers)[0] == 303
            wait_until(lambda: get_statuses(headers) == [303, 303])

        other_device = create_session()
        assert get_statuses(other_device) == [200, 200]
        assert_sign_out_is_replicated(create_session())
        redis.stop()
        assert_sign_out_is_replicated(other_device)
