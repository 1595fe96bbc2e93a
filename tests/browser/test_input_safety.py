"""Text, repeated input and early input must never judge a case, and a note is never lost."""

import time

from playwright.sync_api import expect

from tests.support.browser import open_cases, sign_in, wait_for_case, wait_for_final_decisions
from tests.support.operations import connect_config_map, create_token
from tests.support.policies import make_low_risk_transaction, make_review_transaction
from worker.cases.queue import ReviewQueue
from worker.config.tokens import revoke_tokens

NOON_S = 1_700_049_600
SHORTCUT_TEXT = "says gifts, fs sg "


def start_review(deployment, worker, new_page, case_ids, **page_options):
    """Open one case for each of `case_ids`, in descending order of gain, and show the first."""
    transactions = [
        make_review_transaction(case_id, 900 - 100 * index, timestamp=NOON_S + 3600 * index)
        for index, case_id in enumerate(case_ids)
    ]
    open_cases(deployment, worker, transactions)
    page = sign_in(
        new_page(**page_options), worker, create_token(deployment, "analyst-1", "analyst")
    )
    wait_for_case(page, case_ids[0])
    return page


def repeat_until(action, condition, timeout_s=90):
    """Return the number of calls of `action`, which include one after `condition` is true."""
    deadline = time.monotonic() + timeout_s
    call_count = 1
    while not condition():
        assert time.monotonic() < deadline
        action()
        call_count += 1
    action()
    return call_count


def type_until(page, condition):
    return SHORTCUT_TEXT * repeat_until(
        lambda: page.keyboard.type(SHORTCUT_TEXT, delay=40), condition
    )


def record_verdict_requests(page):
    urls = []
    page.on("request", lambda request: "give_verdict" in request.url and urls.append(request.url))
    return urls


def is_showing(page, case_id):
    return page.locator("#case .id", has_text=case_id).is_visible()


def submit_colleague_verdict(deployment, worker, case_id, verdict):
    token = create_token(deployment, "analyst-2", "analyst")
    response = worker.call(
        "POST", f"/api/cases/{case_id}/verdict", {"verdict": verdict}, token=token
    )
    assert response.status == 200


def test_note_keeps_focus_and_text_when_the_case_closes_or_the_session_ends(
    deployment, worker, new_page
):
    page = start_review(deployment, worker, new_page, ["judged", "expired", "last"])
    verdict_requests = record_verdict_requests(page)
    note = page.get_by_label("Note")

    def assert_typing_is_kept(message):
        typed_text = type_until(page, page.get_by_text(message).is_visible)
        expect(note).to_be_focused()
        expect(note).to_have_value(typed_text)
        page.keyboard.press("Escape")

    page.keyboard.press("n")
    submit_colleague_verdict(deployment, worker, "judged", "fraud")
    assert_typing_is_kept("analyst-2 judged it fraud")
    page.keyboard.press("s")

    wait_for_case(page, "expired")
    page.keyboard.press("n")
    deployment.send([make_low_risk_transaction("clock", timestamp=NOON_S + 25 * 3600 + 60)])
    assert_typing_is_kept("It reached its deadline")

    page.goto(f"{worker.url}/case?id=last")
    wait_for_case(page, "last")
    page.keyboard.press("n")
    submit_colleague_verdict(deployment, worker, "last", "genuine")
    assert_typing_is_kept("This case has ended")

    note.fill("")
    revoke_tokens(connect_config_map(deployment), "analyst-1", "test")
    assert_typing_is_kept("You are signed out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert verdict_requests == []


def test_text_outside_the_note_judges_nothing(deployment, analyst_page):
    verdict_requests = record_verdict_requests(analyst_page)
    expect(analyst_page.get_by_text("No case is waiting")).to_be_visible()
    search = analyst_page.get_by_label("Find a case by id")
    analyst_page.keyboard.press("/")
    deployment.send([make_review_transaction("arrived")])
    typed_text = type_until(analyst_page, lambda: is_showing(analyst_page, "arrived"))
    expect(search).to_be_focused()
    expect(search).to_have_value(typed_text)
    analyst_page.keyboard.press("Escape")
    wait_for_case(analyst_page, "arrived")

    analyst_page.keyboard.type("genuine, figs", delay=40)  # The note was never focused.
    expect(analyst_page.locator("#toast")).to_contain_text("That looked like text")

    analyst_page.get_by_label("Note").click()
    analyst_page.keyboard.type("called\t gg", delay=40)  # Tab focuses the Fraud button.
    analyst_page.get_by_label("Note").click()
    analyst_page.keyboard.type(" back", delay=40)
    analyst_page.locator(".amount").click()  # An accidental tap on the touchpad.
    analyst_page.keyboard.type("gg", delay=400)
    wait_for_case(analyst_page, "arrived")
    assert verdict_requests == []


def test_repeated_or_early_input_judges_only_the_case_that_was_shown(deployment, worker, new_page):
    case_ids = ["held-key", "repeated-key", "repeated-click", "held-enter", "cyrillic"]
    page = start_review(deployment, worker, new_page, case_ids)
    verdict_requests = record_verdict_requests(page)
    box = page.get_by_role("button", name="Genuine").bounding_box()

    def repeat_into_case(action, next_id, interval_ms):
        def act_and_wait():
            action()
            page.wait_for_timeout(interval_ms)

        repeat_until(act_and_wait, lambda: is_showing(page, next_id))
        for _ in range(1000 // interval_ms):
            act_and_wait()
        for key in ("g", "Enter"):
            page.keyboard.up(key)
        wait_for_case(page, next_id)
        assert len(verdict_requests) == case_ids.index(next_id)

    repeat_into_case(lambda: page.keyboard.down("g"), "repeated-key", 30)
    repeat_into_case(lambda: page.keyboard.press("g"), "repeated-click", 100)
    repeat_into_case(lambda: page.mouse.click(box["x"] + 9, box["y"] + 9), "held-enter", 100)
    page.get_by_role("button", name="Genuine").focus()
    repeat_into_case(lambda: page.keyboard.down("Enter"), "cyrillic", 30)

    page.mouse.move(box["x"] + 9, box["y"] + 9)
    page.mouse.down(click_count=2)  # The second click of a slow double click.
    page.mouse.up(click_count=2)
    page.context.new_cdp_session(page).send(
        "Input.dispatchKeyEvent", {"type": "keyDown", "key": "\u0430", "code": "KeyF"}
    )
    assert [record["action"] for record in wait_for_final_decisions(deployment, 5)] == [
        *["approve"] * 4,
        "decline",
    ]


def test_note_survives_a_reload_the_length_limit_and_a_late_verdict(deployment, worker, new_page):
    page = start_review(deployment, worker, new_page, ["first", "agreed", "disagreed"])
    note = page.get_by_label("Note")
    toast = page.locator("#toast")
    note.focus()
    page.keyboard.insert_text("x" * 2001)
    deployment.send([make_review_transaction("higher-gain", 5000, timestamp=NOON_S + 7200)])
    deployment.wait_for("reviews", 4)
    page.reload()
    wait_for_case(page, "first")
    expect(note).to_have_value("x" * 2001)
    page.keyboard.press("g")
    expect(toast).to_contain_text("2,001 characters, and the limit is 2,000")
    note.fill("\N{CREDIT CARD}" * 2000)
    page.get_by_role("button", name="Genuine").click()
    expect(toast).to_have_text("first is approved as genuine.")

    for case_id, verdict, message in (
        ("agreed", "fraud", "analyst-2 had already judged this case fraud. Your note was not"),
        ("disagreed", "genuine", "Your verdict is not confirmed"),
    ):
        page.goto(f"{worker.url}/case?id={case_id}")
        wait_for_case(page, case_id)
        note.fill("stolen card")
        page.route("**/case?id=*", lambda route: route.abort())  # The page stays stale.
        submit_colleague_verdict(deployment, worker, case_id, verdict)
        page.get_by_role("button", name="Fraud").click()
        expect(toast).to_contain_text(message)
        page.unroute("**/case?id=*")
        expect(page.locator(".outcome")).to_contain_text(f"analyst-2 judged it {verdict}")
        expect(note).to_be_visible()
        expect(note).to_have_value("stolen card")


def test_lost_lease_is_reported_in_a_phone_viewport(deployment, worker, new_page):
    page = start_review(
        deployment, worker, new_page, ["tx"], viewport={"width": 320, "height": 568}
    )
    queue = ReviewQueue(connect_config_map(deployment).redis)
    page.context.set_offline(True)
    page.get_by_label("Note").fill("typed offline")
    expect(page.get_by_text("The worker does not respond")).to_be_in_viewport()
    assert queue.renew("tx", "analyst-1", lease_ms=0)
    page.context.set_offline(False)
    page.locator(".amount").scroll_into_view_if_needed()
    expect(page.get_by_text("no longer reserved for you")).to_be_in_viewport()
    assert queue.claim("analyst-2", NOON_S * 1000)
    expect(page.get_by_text("is working on this case")).to_be_in_viewport()
    expect(page.get_by_label("Note")).to_have_value("typed offline")
    expect(page.get_by_role("button", name="Skip")).to_be_in_viewport(ratio=1)
