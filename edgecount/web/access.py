"""Who may ask any of edgecount's servers: whoever is on loopback, or has the token."""

import hmac
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from edgecount.runtime.errors import SiteError
from edgecount.text import printable
from edgecount.web.monitoring import HEALTH_PATH
from edgecount.web.responses import refusal
from edgecount.web.server import PAGE_ONLY, Capacity, answering, listen
from edgecount.web.settings import WebSettings

_SHARED = Path(__file__).parent / "shared"
_LOGIN_FORM = (_SHARED / "login.html").read_text("utf-8")
# The login form is read on the event loop, and anyone may send one.
_MOST_LOGIN_BYTES = 1 << 13
_EMBEDDED_PATH = "/embedded"


def guarded_app(
    settings: WebSettings,
    page: Path,
    routes: Sequence[Route],
    statuses: Mapping[type[Exception], int],
) -> ASGIApp:
    """It serves `routes`, the folder `page`, and what all pages share.

    An error of a kind in `statuses` is answered with that status and its own words.
    """
    handlers = {kind: _explaining(status) for kind, status in statuses.items()}
    page_paths = ["/", _EMBEDDED_PATH] if settings.embed_in else ["/"]
    app = Starlette(
        routes=[
            *routes,
            *(Route(path, lambda _: FileResponse(page / "index.html")) for path in page_paths),
            Mount("/page", StaticFiles(directory=page)),
            Mount("/shared", StaticFiles(directory=_SHARED)),
        ],
        middleware=[Middleware(_Guard, settings)],
        exception_handlers={**handlers, HTTPException: _name_status, Exception: _name_status},
    )
    app.router.redirect_slashes = False
    return app


@contextmanager
def serving(app: ASGIApp, settings: WebSettings, capacity: Capacity = PAGE_ONLY) -> Iterator[str]:
    """Yields the address of its page."""
    try:
        listener = listen(settings.address, settings.port)
    except OSError:
        raise SiteError(
            f"web: cannot listen on {settings.address}, port {settings.port}; is it in use?"
        ) from None
    with answering(app, listener, capacity, embed_in=settings.embed_in):
        host = f"[{settings.address}]" if ":" in settings.address else settings.address
        yield f"http://{host}:{settings.port}/"


def _explaining(status: int) -> Callable[[Request, Exception], Any]:
    async def explain(_: Request, error: Exception) -> Response:
        return refusal(status, printable(str(error)))

    return explain


async def _name_status(_: Request, error: Exception) -> Response:
    """An unforeseen error's words may hold a path, so they go to the log alone."""
    if not isinstance(error, HTTPException):
        error = HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR)
    response = refusal(error.status_code, error.detail.lower())
    response.headers.update(error.headers or {})
    return response


class _Guard:
    def __init__(self, app: ASGIApp, settings: WebSettings) -> None:
        self._app = app
        self._hosts = ("localhost", "127.0.0.1", "::1", settings.address)
        self._token = (settings.token or "").encode()
        self._is_embedded = bool(settings.embed_in)
        # Browsers share cookies among a host's ports, so each token has its own name.
        self._cookie_name = "edgecount-" + hmac.new(self._token, b"name", "sha256").hexdigest()[:8]
        self._cookie = hmac.new(self._token, b"cookie", "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        check = self._check_token if self._token else self._check_host
        instead = check(Request(scope))
        await (instead or self._app)(scope, receive, send)

    def _check_host(self, request: Request) -> Response | None:
        """Another site could otherwise point a name of its own at loopback, and read the frames."""
        with suppress(ValueError):
            if urlsplit("//" + request.headers.get("Host", "")).hostname in self._hosts:
                return None
        return refusal(403, "without a token, only requests to localhost are answered")

    def _check_token(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path == "/":
            return self._log_in(request)
        if path == HEALTH_PATH or path.startswith("/shared/") or self._has_token(request):
            return None
        # In another site's frame a browser keeps no cookie, so the page sends the token itself.
        # Its own files say nothing about the site.
        if self._is_embedded and (path == _EMBEDDED_PATH or path.startswith("/page/")):
            return None
        return refusal(401, "this needs the token, as `Authorization: Bearer TOKEN`")

    def _log_in(self, request: Request) -> Response | None:
        form = QueryParams(request.state.body[:_MOST_LOGIN_BYTES])
        typed = request.query_params.get("token", form.get("token"))
        if typed is None:
            return None if self._has_token(request) else HTMLResponse(_LOGIN_FORM, 401)
        # So that the token does not stay in the address bar.
        to_page = RedirectResponse(".", 303)
        # In a query, + stands for a space.
        if hmac.compare_digest(typed.encode().replace(b" ", b"+"), self._token.replace(b" ", b"+")):
            to_page.set_cookie(self._cookie_name, self._cookie, httponly=True, samesite="lax")
        elif not self._has_token(request):
            return HTMLResponse(_LOGIN_FORM.replace('"alert" hidden', '"alert"'), 401)
        return to_page

    def _has_token(self, request: Request) -> bool:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if hmac.compare_digest(bearer.encode(), self._token):
            return True
        cookie = request.cookies.get(self._cookie_name, "")
        return hmac.compare_digest(cookie.encode(), self._cookie.encode())
