"""The details of a case: nested fields, control characters, related cases and Block."""

from playwright.sync_api import expect

from tests.support.browser import open_cases, sign_in, start_worker, wait_for_case
from tests.support.operations import create_token
from tests.support.policies import PRICES, make_review_transaction

POLICY = f"""{PRICES}
[review]
cost = 3
display = ["shop", "basket", "tags", "card_id", "country"]

[lists]
fields = ["customer"]
"""
CASE_ID = "tx\u202e1"


def test_case_details(deployment, new_page):
    deployment.write_policy(POLICY)
    worker = start_worker(deployment)
    fields = {
        "shop": {"name": "Shop\x1b[2J\u202e", "is_new": True, "address": {"city": "Lyon"}},
        "basket": [{"item": "<b>TV</b>", "price": 850}, {"item": "Cable", "price": 0}],
        "tags": ["gift", "express", None],
        "model_version": "v\x1b\u202e",
    }
    identifiers = {
        CASE_ID: ("c-1", "k-1"),
        "same-customer": ("c-1", "k-2"),
        "same-card": ("c-2", "k-1"),
        "same-both": ("c-1", "k-1"),
        "unrelated": ("c-3", "k-3"),
    }
    transactions = [
        make_review_transaction(case_id, customer=customer, card_id=card, country="FR")
        for case_id, (customer, card) in identifiers.items()
    ]
    transactions[0] |= fields | {"amount": 900}
    open_cases(deployment, worker, transactions)
    admin = create_token(deployment, "risk-lead", "admin")
    allow = {"kind": "allow", "field": "customer", "values": ["c-1"]}
    assert worker.call("POST", "/api/lists/add", allow, token=admin).status == 200
    page = sign_in(new_page(), worker, create_token(deployment, "analyst-1", "analyst"))
    wait_for_case(page, r"tx\u202e1")

    check_nested_fields(page)
    check_related_cases(page, worker, admin)
    check_block_confirmation(page)
    texts = [page.content(), worker.call("GET", "/api/cases", token=admin).text]
    page.get_by_role("button", name="Fraud").click()
    expect(page.locator("#toast")).to_have_text(r"tx\u202e1 is declined as fraud.")
    texts.append(page.request.get(f"{worker.url}/cases?show=closed").text())
    texts.append(worker.call("GET", "/metrics").text)
    assert r'model_version="v\\x1b\\u202e"' in texts[-1]
    assert all(set(text).isdisjoint("\x1b\u202e") for text in texts)


def check_nested_fields(page):
    shop, basket, tags, *_ = page.locator(".details > .pairs > div > dd").all()
    expect(shop.locator("dt")).to_have_text(["Name", "Is new", "Address", "City"])
    expect(shop.locator("dd")).to_have_text([r"Shop\x1b[2J\u202e", "Yes", "CityLyon", "Lyon"])
    expect(basket.locator("dd")).to_have_text(["<b>TV</b>", "850", "Cable", "0"])
    expect(tags.get_by_role("listitem")).to_have_text(["gift", "express", "Empty"])
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def check_related_cases(page, worker, token):
    related = page.locator("#related-cases")
    expect(related.get_by_role("heading")).to_have_text("3 related open cases")
    for case_id, description in {
        "same-customer": "Same customer",
        "same-card": "Same card id",
        "same-both": "Same card id, customer",
    }.items():
        expect(related.locator("dt", has_text=case_id).locator("small")).to_have_text(description)
    expect(related.get_by_role("link", name="same-card")).to_have_attribute(
        "href", "case?id=same-card"
    )
    worker.call("POST", "/api/cases/same-card/verdict", {"verdict": "fraud"}, token=token)
    expect(related.get_by_role("link")).to_have_count(2)
    expect(related).not_to_contain_text("same-card")


def check_block_confirmation(page):
    block_button = page.get_by_role("button", name="Block this customer")
    status = page.locator(".case-lists .pill")
    expect(status).to_have_text("Allowed")
    expect(page.locator(".case-lists button")).to_have_text(["Block"])
    with page.expect_event("dialog") as dialog_info:
        page.once("dialog", lambda dialog: dialog.dismiss())
        block_button.click()
    assert "although it is on the allow list" in dialog_info.value.message
    with page.expect_response("**/review?id=*"):
        pass
    expect(status).to_have_text("Allowed")
    page.once("dialog", lambda dialog: dialog.accept())
    block_button.click()
    expect(status).to_have_text("Blocked")
    expect(block_button).to_have_count(0)
