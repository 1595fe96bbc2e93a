"""Browser actions and setup for tests of the console."""

import re
from contextlib import closing, contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.operations import create_token
from tests.support.policies import PRICES
from tests.support.services import programs, wait_until

TIMEOUT_MS = 90_000
LIST_KEY = {"FRAUD_TRIAGE_LIST_KEY": "a key for the tests alone"}
POLICY = f"""{PRICES}
[review]
cost = 3
display = ["shop.name"]
link = "https://office.example/transactions/{{id}}?shop={{shop.name}}"

[lists]
fields = ["customer"]
"""


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        (program,) = programs.require_program("chromium")
        with closing(playwright.chromium.launch(executable_path=program)) as browser:
            yield browser


def start_worker(deployment, clock="event", **options):
    """On the event clock a worker waits for Redis, so a stalled machine rejects no case."""
    redis_url = f"{deployment.redis.url}?socket_timeout=60&socket_connect_timeout=60"
    return deployment.start_worker("--clock", clock, redis=redis_url, env=LIST_KEY, **options)


def sign_in(page, worker, token):
    page.goto(f"{worker.url}/login#token={token}")
    expect(page).to_have_url(re.compile("/(review|overview)$"))
    page.wait_for_load_state()
    return page


def navigate_to(page, name):
    page.get_by_role("navigation", name="Console").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    page.wait_for_load_state()


def open_cases(deployment, worker, transactions):
    """Send `transactions`, and wait until all are queued, so that the claim order is known."""
    deployment.send(transactions)
    token = create_token(deployment, "test", "analyst")
    wait_until(
        lambda: worker.call("GET", "/api/cases", token=token).json["open"] == len(transactions)
    )


def wait_for_case(page, case_id):
    """Wait until the case `case_id` is visible and accepts shortcuts."""
    expect(page.locator("#case .id")).to_have_text(case_id)
    expect(page.locator("#case")).to_be_visible()
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")


def locate_figure(page, title):
    return page.get_by_role("region", name=title, exact=True).locator(".figure")


def wait_for_final_decisions(deployment, count):
    records = deployment.wait_for(
        "decisions", lambda records: sum(record["final"] for record in records) >= count
    )
    return [record for record in records if record["final"]]
