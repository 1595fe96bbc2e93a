"""Chromium against real workers. A script error or a CSP violation fails a test."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import POLICY, TIMEOUT_MS, launch_chromium, sign_in, start_worker
from tests.support.operations import create_token

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    """Module scope, because Playwright's event loop blocks the loops of other tests."""
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def worker(deployment):
    deployment.write_policy(POLICY)
    return start_worker(deployment)


@pytest.fixture
def new_page(browser):
    contexts = []
    errors = []

    def record_console_error(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    def open_page(**options):
        contexts.append(browser.new_context(**options))
        contexts[-1].set_default_timeout(TIMEOUT_MS)
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", record_console_error)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def analyst_page(deployment, worker, new_page):
    return sign_in(new_page(), worker, create_token(deployment, "analyst-1", "analyst"))


@pytest.fixture
def admin_page(deployment, worker, new_page):
    return sign_in(new_page(), worker, create_token(deployment, "risk-lead", "admin"))
