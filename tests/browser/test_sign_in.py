import re

from playwright.sync_api import expect

from tests.support.browser import sign_in, start_worker
from tests.support.console import PAGES
from tests.support.operations import create_token
from tests.support.services import Deployment, wait_until
from worker.config.tokens import Token, derive_console_proof, hash_token
from worker.web.auth.authentication import create_cookie, verify_cookie

CONSOLE_HEADERS = {"X-Requested-With": "console"}


def test_form_redirects_to_the_requested_page_until_the_token_is_revoked(
    deployment, worker, new_page
):
    page = new_page()
    token = create_token(deployment, "analyst-1", "analyst")
    page.goto(f"{worker.url}/cases?show=closed")
    page.get_by_label("Token").fill("ft_guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    page.get_by_label("Token").fill(f' "{token}" ')
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{worker.url}/cases?show=closed")

    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["secure"]) == (True, "Strict", False)
    expect(page.locator("#navigation a")).to_have_text(["Review", "Cases"])
    assert page.goto(f"{worker.url}/overview").status == 403

    page.goto("data:text/html," + f'<a href="{worker.url}/cases">from another site</a>')
    page.get_by_role("link").click()
    expect(page.get_by_text("No case is open")).to_be_visible()
    page.goto(f"{worker.url}/login?next=//127.0.0.1:{worker.port}/healthz#token={token}")
    expect(page).to_have_url(f"{worker.url}/review")

    assert deployment.run_command("token", "revoke", "analyst-1").returncode == 0
    expect(page).to_have_url(re.compile("/login"))
    assert token not in worker.read_log()


def test_one_sign_in_serves_every_worker_and_no_other_deployment(
    kafka, redis_server, deployment, worker, admin_page
):
    with Deployment(kafka, redis_server) as other_deployment:
        foreign_worker = start_worker(other_deployment, wait=False)
        second_worker = start_worker(deployment)
        foreign_worker.wait_until(foreign_worker.is_ready)
        admin_page.goto(foreign_worker.url)
        expect(admin_page).to_have_url(f"{foreign_worker.url}/login")
        sign_in(admin_page, foreign_worker, create_token(other_deployment, "analyst-9", "analyst"))
        expect(admin_page.locator(".user-name")).to_contain_text("analyst-9")
        admin_page.get_by_role("button", name="Sign out").click()
        expect(admin_page.get_by_label("Token")).to_be_visible()
        admin_page.goto(second_worker.url)
        expect(admin_page.locator(".user-name")).to_contain_text("risk-lead")


def test_cookie_writes_only_from_the_console_and_within_its_role(deployment, worker):
    def create_session_cookie(role, **headers):
        token = create_token(deployment, role, role)
        response = worker.call("POST", "/session", token=token, headers=CONSOLE_HEADERS | headers)
        return response.headers["Set-Cookie"]

    def set_capacity(cookie, headers):
        request_headers = {"Cookie": cookie.split(";")[0], **headers}
        return worker.call(
            "POST", "/actions/set_capacity", {"reviews": 1}, headers=request_headers
        ).status

    admin = create_session_cookie("admin", Origin="https://triage.example")
    analyst = create_session_cookie("analyst")
    assert ("Secure" in admin, "Secure" in analyst) == (True, False)
    assert set_capacity(admin, {}) == 403
    assert set_capacity(admin, CONSOLE_HEADERS | {"Sec-Fetch-Site": "same-site"}) == 403
    assert set_capacity(analyst, CONSOLE_HEADERS) == 403
    assert set_capacity("fraud-triage-0=ft_guess", CONSOLE_HEADERS) == 401
    assert set_capacity(admin, CONSOLE_HEADERS) == 200
    cookie = {"Cookie": admin.split(";")[0]}
    assert worker.call("DELETE", "/api/capacity", headers=cookie).status == 401
    assert worker.call("DELETE", "/session", headers=cookie).status == 403
    stale = worker.call("POST", "/actions/undo_change?id=1-00", headers=cookie | CONSOLE_HEADERS)
    assert stale.status == 409
    assert worker.call("GET", "/capacity?reviews=many", headers=cookie).status == 400

    for page in PAGES:
        response = worker.call("GET", page.path)
        assert (response.status, response.text) == (303, "")
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert deployment.run_command("token", "revoke", "admin").returncode == 0
    wait_until(lambda: set_capacity(admin, CONSOLE_HEADERS) == 401)


def test_cookie_cannot_be_used_as_a_token(deployment, worker):
    token = create_token(deployment, "risk-lead", "admin")
    response = worker.call("POST", "/session", token=token, headers=CONSOLE_HEADERS)
    cookie = response.headers["Set-Cookie"].split(";")[0]
    name, value = cookie.split("=")
    assert worker.call("GET", "/policy", headers={"Cookie": cookie}).status == 200
    assert token.removeprefix("ft_") not in cookie and hash_token(token) not in cookie
    for part in (value, *value.split(".")):
        assert worker.call("GET", "/api/capacity", token=part).status == 401
        assert worker.call("POST", "/session", token=part, headers=CONSOLE_HEADERS).status == 401
    for other in (token, hash_token(token), "", "..", f"{value}0"):
        assert worker.call("GET", "/policy", headers={"Cookie": f"{name}={other}"}).status == 303


def test_cookie_expiry_is_enforced_by_the_server():
    token = Token("analyst-1", "analyst", 0, proof_hash=hash_token(derive_console_proof("ft_a")))
    tokens = {hash_token("ft_a"): token}
    cookie = create_cookie("ft_a", expiry_ms=1000)
    assert verify_cookie(cookie, tokens, 999) == token
    assert verify_cookie(cookie, tokens, 1000) is None
    for changed in (f"9{cookie}", f"x{cookie}", f"{cookie}é", create_cookie("ft_b", 1000)):
        assert verify_cookie(changed, tokens, 999) is None
