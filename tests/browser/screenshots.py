"""Takes the manual's screenshots of the demo's console: python -m tests.browser.screenshots"""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import TIMEOUT_MS, launch_chromium, navigate_to
from tests.support.services import Process, reserve_port, wait_until
from tests.support.services.worker import COMMAND, build_environment

IMAGES = Path(__file__).parents[2] / "docs" / "images"


def main():
    expect.set_options(timeout=TIMEOUT_MS)
    demo = Process(
        [COMMAND, "demo", "--listen", f"127.0.0.1:{reserve_port()}"], build_environment()
    )
    with demo, launch_chromium() as browser:
        link = wait_until(lambda: re.search(r"\S+/login#token=\S+", demo.read_log()), 120)[0]
        page = browser.new_page(viewport={"width": 1360, "height": 800})
        page.goto(link)
        expect(page.locator("#overview")).to_be_visible()
        page.screenshot(path=IMAGES / "console-overview.png")
        navigate_to(page, "Review")
        expect(page.locator("#case")).to_be_visible()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        page.screenshot(path=IMAGES / "console-review.png", animations="disabled")
        navigate_to(page, "Capacity")
        page.get_by_role("spinbutton").fill("1400")
        expect(page.locator(".preview .pill").last).to_be_visible()
        page.screenshot(path=IMAGES / "console-capacity.png")


if __name__ == "__main__":
    main()
