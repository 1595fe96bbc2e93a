"""Console sessions: sign-in, sign-out, and protection against cross-site request forgery.

A browser sends a host's cookies to all its ports. So each token has its own cookie name, and a
deployment ignores the cookies of tokens that it does not know.
"""

from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web

from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.config.tokens import ID_LENGTH, Token, hash_token
from worker.web.auth.authentication import (
    Authenticator,
    create_cookie,
    get_bearer_secret,
    verify_cookie,
)
from worker.web.endpoints import ApiError, Endpoint, build_json_response, call_endpoint

_COOKIE_PREFIX = "fraud-triage-"
_SESSION_TTL_S = 12 * 3600
_MAX_FOREIGN_COOKIES = 8
"""Other deployments' cookies that a sign-in keeps. More could exceed the header size limit."""

_CROSS_SITE_ERROR = ApiError(403, "this request does not come from the console")


@dataclass(frozen=True)
class SessionManager:
    authenticator: Authenticator
    config: ConfigProvider
    clock: Clock

    def get_token(self, request: web.Request) -> Token | None:
        """Return the token that the sender of `request` is signed in with."""
        return self.authenticator.authenticate_cookies(_get_session_cookies(request).values())

    def sign_in(self, request: web.Request, body: bytes) -> web.Response:
        """Exchange a Bearer token for a cookie, which replaces any earlier one."""
        if not _is_from_console(request):
            return build_json_response(_CROSS_SITE_ERROR)
        if self.authenticator.authenticate_bearer(request) is None:
            return build_json_response(
                ApiError(401, "this token is not valid here; it may have been revoked")
            )
        response = self.sign_out(request, body)
        secret = get_bearer_secret(request)
        response.set_cookie(
            _COOKIE_PREFIX + hash_token(secret)[:ID_LENGTH],
            create_cookie(secret, self.clock.get_wall_ms() + _SESSION_TTL_S * 1000),
            max_age=_SESSION_TTL_S,
            httponly=True,
            samesite="Strict",
            secure=_is_https(request),
        )
        return response

    def sign_out(self, request: web.Request, body: bytes) -> web.Response:
        """Delete the session's cookie, and revoke it so that no copy works."""
        if not _is_from_console(request):
            return build_json_response(_CROSS_SITE_ERROR)
        response = web.Response(status=204)
        cookies = _get_session_cookies(request)
        tokens = self.config.get_snapshot().tokens
        now_ms = self.clock.get_wall_ms()
        foreign = [name for name in cookies if not verify_cookie(cookies[name], tokens, now_ms)]
        for name in cookies.keys() - foreign:
            self.authenticator.revoke_cookie(cookies[name], now_ms + _SESSION_TTL_S * 1000)
        for name in cookies.keys() - foreign[-_MAX_FOREIGN_COOKIES:]:
            response.del_cookie(name)
        return response

    def call_action(self, endpoint: Endpoint, request: web.Request, body: bytes) -> web.Response:
        """Call `endpoint` with the session's token, unless the page shows another user."""
        if not _is_from_console(request):
            return build_json_response(_CROSS_SITE_ERROR)
        if (token := self.get_token(request)) is None:
            return build_json_response(ApiError(401, "you are signed out; sign in again"))
        displayed_user = request.headers.get("X-Displayed-User")
        if displayed_user is not None and unquote(displayed_user) != token.who:
            message = f"this browser is now signed in as {token.who}, so nothing was changed"
            return build_json_response(ApiError(409, message))
        return build_json_response(call_endpoint(endpoint, token, request, body))


def _get_session_cookies(request: web.Request) -> dict[str, str]:
    return {
        name: value for name, value in request.cookies.items() if name.startswith(_COOKIE_PREFIX)
    }


def _is_from_console(request: web.Request) -> bool:
    """Check for a custom header, which no other origin can send: no preflight is ever granted."""
    has_header = request.headers.get("X-Requested-With") == "console"
    return has_header and request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"


def _is_https(request: web.Request) -> bool:
    """Also check Origin, which the browser sets whatever headers a proxy adds or omits."""
    headers = (request.headers.get(name, "") for name in ("Origin", "X-Forwarded-Proto"))
    return request.secure or any(header.startswith("https") for header in headers)
