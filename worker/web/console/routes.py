"""The console's routes. Its actions are the API's handlers, authenticated by the cookie."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import web

from worker.web.auth.sessions import SessionManager
from worker.web.console.page import ConsolePage, View
from worker.web.console.rendering import Layout, render_view
from worker.web.endpoints import ApiError, Endpoint, Responder, call_endpoint, create_routes

_HOME_PAGES = {"admin": "overview", "analyst": "review"}


def create_console_routes(
    pages: Sequence[ConsolePage],
    api_endpoints: Sequence[Endpoint],
    sessions: SessionManager,
    layout: Layout,
) -> list[web.AbstractRouteDef]:
    """Route `pages`, and each write handler as /actions/NAME, such as /actions/give_verdict."""

    def render_page(page: ConsolePage, request: web.Request, body: bytes) -> web.Response:
        if (token := sessions.get_token(request)) is None:
            return _redirect_to(f"login?{urlencode({'next': request.raw_path[1:]})}")
        endpoint = Endpoint("GET", page.path, page.role, page.build_view, page.query_type)
        view = call_endpoint(endpoint, token, request, body)
        if isinstance(view, ApiError):
            view = View("error", {"error": view}, view.status)
        assert isinstance(view, View)
        return render_view(view, layout.build_context(token, page, pages))

    def redirect_to_home_page(request: web.Request, body: bytes) -> web.Response:
        token = sessions.get_token(request)
        return _redirect_to(_HOME_PAGES[token.role] if token else "login")

    actions = {
        ("POST", f"/actions/{endpoint.handler.__name__}"): partial(sessions.call_action, endpoint)
        for endpoint in chain(api_endpoints, *(page.actions for page in pages))
        if endpoint.method != "GET"
    }
    public_responders: dict[tuple[str, str], Responder] = {
        ("GET", "/"): redirect_to_home_page,
        ("GET", "/login"): lambda request, body: render_view(View("login"), {}),
        ("POST", "/session"): sessions.sign_in,
        ("DELETE", "/session"): sessions.sign_out,
    }
    return [
        *create_routes({("GET", page.path): partial(render_page, page) for page in pages}),
        *create_routes(actions),
        *create_routes(public_responders),
        web.static("/static", Path(__file__).with_name("static")),
    ]


def _redirect_to(relative_url: str) -> web.Response:
    """Every URL in the console is relative, so that a proxy can serve it under a prefix."""
    return web.Response(status=303, headers={"Location": relative_url})
