"""The HTTP server: who may ask, and what each address answers."""

import hmac
import io
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, jsonify, redirect, request
from prometheus_client import CONTENT_TYPE_LATEST

from edgecount.live.outputs.base import Output
from edgecount.live.site import WebSettings
from edgecount.live.web.board import HISTORY_S, Board, Panel
from edgecount.live.web.connections import HEALTH_PATH, answering, listen
from edgecount.live.web.metrics import Metrics
from edgecount.runtime.errors import SiteError

_COOKIE = "edgecount"
_LARGEST_PICTURE = (1280, 1280)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_log = logging.getLogger(__name__)


@contextmanager
def serving(
    settings: WebSettings, board: Board, metrics: Metrics, outputs: list[Output]
) -> Iterator[None]:
    try:
        listener = listen(settings.address, settings.port)
    except OSError:
        raise SiteError(
            f"web: cannot listen on {settings.address}, port {settings.port}; is it in use?"
        ) from None
    with answering(make_app(settings, board, metrics, outputs), listener):
        host = f"[{settings.address}]" if ":" in settings.address else settings.address
        _log.info("the live page is at http://%s:%d/", host, settings.port)
        yield


def make_app(settings: WebSettings, board: Board, metrics: Metrics, outputs: list[Output]) -> Flask:
    app = Flask(__name__, static_folder="page", static_url_path="/page")
    app.before_request(lambda: _admit(settings))

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/state")
    def state() -> Response:
        panels = [_describe(panel) for panel in board.panels]
        return jsonify(now=time.time(), history_s=HISTORY_S, panels=panels)

    @app.get("/frame/<int:number>.jpg")
    def frame(number: int) -> Response:
        latest = board.panels[number].latest if number < len(board.panels) else None
        if latest is None or latest[1] is None:
            abort(404)
        image, encoded = latest[1].drawn(), io.BytesIO()
        image.thumbnail(_LARGEST_PICTURE)
        image.save(encoded, "JPEG", quality=80)
        return Response(encoded.getvalue(), mimetype="image/jpeg")

    @app.get("/metrics")
    def exposition() -> Response:
        return Response(metrics.exposition(), content_type=CONTENT_TYPE_LATEST)

    @app.get(HEALTH_PATH)
    def health() -> tuple[Response, int]:
        cameras, counting = len(board.counters), sum(map(board.is_counting, board.counters))
        needed = request.args.get("need", cameras, type=int)
        # Names alone: this needs no token, and a fault may hold a path or a host.
        failing = [output.name for output in outputs if output.fault]
        status = 200 if counting >= needed and not failing else 503
        return jsonify(cameras=cameras, counting=counting, failing_outputs=failing), status

    return app


def _admit(settings: WebSettings) -> Any:
    """None lets the request through."""
    if settings.token is None:
        # Another site could otherwise point a name of its own at loopback, and read the frames.
        host = urlsplit(f"//{request.host}").hostname
        return None if host in ("localhost", "127.0.0.1", "::1", settings.address) else abort(403)
    token = settings.token.encode()
    cookie = hmac.new(token, b"cookie", "sha256").hexdigest()
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    # In a query, + stands for a space.
    typed = request.args.get("token", "").replace(" ", "+")
    if request.path == "/" and hmac.compare_digest(typed.encode(), token.replace(b" ", b"+")):
        # So that the token does not stay in the address bar.
        response = redirect(".")
        response.set_cookie(_COOKIE, cookie, httponly=True, samesite="Lax")
        return response
    if (
        request.path == HEALTH_PATH
        or hmac.compare_digest(bearer.encode(), token)
        or hmac.compare_digest(request.cookies.get(_COOKIE, "").encode(), cookie.encode())
    ):
        return None
    return Response(
        "Open /?token=TOKEN, with the token of site.toml.\n", 401, mimetype="text/plain"
    )


def _describe(panel: Panel) -> dict[str, Any]:
    latest = panel.latest
    return {
        "camera": panel.counter.camera.name,
        "class": panel.class_name,
        "reading": latest[0].as_line() if latest else None,
        "history": list(panel.history),
    }
