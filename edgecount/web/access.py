"""Who may ask any of edgecount's servers: whoever is on loopback, or has the token."""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, jsonify, redirect, request, send_from_directory

from edgecount.runtime.errors import SiteError
from edgecount.web.connections import HEALTH_PATH, PAGE_ONLY, Capacity, answering, listen
from edgecount.web.settings import WebSettings

_SHARED = Path(__file__).parent / "shared"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def guarded_app(module: str, settings: WebSettings) -> Flask:
    """It serves the folder `page` beside `module`, and what all pages share."""
    app = Flask(module, static_folder="page", static_url_path="/page")
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.before_request(lambda: _admit(settings))

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/shared/<name>")
    def shared(name: str) -> Response:
        return send_from_directory(_SHARED, name)

    return app


@contextmanager
def serving(app: Flask, settings: WebSettings, capacity: Capacity = PAGE_ONLY) -> Iterator[str]:
    """Yields the address of its page."""
    try:
        listener = listen(settings.address, settings.port)
    except OSError:
        raise SiteError(
            f"web: cannot listen on {settings.address}, port {settings.port}; is it in use?"
        ) from None
    with answering(app, listener, capacity):
        host = f"[{settings.address}]" if ":" in settings.address else settings.address
        yield f"http://{host}:{settings.port}/"


def _admit(settings: WebSettings) -> Any:
    """None lets the request through."""
    if settings.token is None:
        # Another site could otherwise point a name of its own at loopback, and read the frames.
        host = urlsplit(f"//{request.host}").hostname
        if host in ("localhost", "127.0.0.1", "::1", settings.address):
            return None
        return jsonify(error="without a token, only requests to localhost are answered"), 403
    token = settings.token.encode()
    # Browsers keep one set of cookies for all of a host's ports, so each token has its own name.
    name = "edgecount-" + hmac.new(token, b"name", "sha256").hexdigest()[:8]
    cookie = hmac.new(token, b"cookie", "sha256").hexdigest()
    typed = request.values.get("token") if request.path == "/" else None
    # In a query, + stands for a space.
    if typed and hmac.compare_digest(*(t.replace(b" ", b"+") for t in (typed.encode(), token))):
        # So that the token does not stay in the address bar.
        response = redirect(".", 303)
        response.set_cookie(name, cookie, httponly=True, samesite="Lax")
        return response
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if (
        request.path == HEALTH_PATH
        or request.endpoint == "shared"
        or hmac.compare_digest(bearer.encode(), token)
        or hmac.compare_digest(request.cookies.get(name, "").encode(), cookie.encode())
    ):
        return redirect(".", 303) if typed is not None else None
    if request.path != "/":
        return jsonify(error="this needs the token, as `Authorization: Bearer TOKEN`"), 401
    form = (_SHARED / "login.html").read_text("utf-8")
    return Response(form if typed is None else form.replace('"alert" hidden', '"alert"'), 401)
