"""What each address of the live page answers."""

import time
from typing import Any

import msgspec
from flask import Flask, Response, abort, jsonify, request
from PIL import Image

from edgecount.live.outputs.base import View
from edgecount.live.readings import Reading
from edgecount.live.web.board import HISTORY_S, Board, Panel
from edgecount.live.web.history import history_routes
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.shapes import SHAPES, checked_toml
from edgecount.runtime.drawing import as_data_url, as_jpeg, draw_layers
from edgecount.runtime.errors import EdgecountError
from edgecount.runtime.images import scaled_pixels, size_of
from edgecount.web.access import guarded_app
from edgecount.web.settings import WebSettings

_LARGEST_FRAME, _WIDEST_VIEW = (1280, 1280), 1920


def make_app(settings: WebSettings, board: Board, metrics: Metrics) -> Flask:
    app = guarded_app(__name__, settings)
    app.register_blueprint(history_routes(board))

    def panel_of(number: int) -> Panel:
        return next((panel for panel in board.panels if panel.number == number), None) or abort(404)

    def latest(number: int) -> tuple[Reading, View]:
        reading, view = panel_of(number).latest or abort(404)
        return reading, view or abort(404)

    @app.errorhandler(EdgecountError)
    def explain(error: Exception) -> tuple[Response, int]:
        return jsonify(error=str(error)), 400

    @app.get("/state")
    def state() -> Response:
        return jsonify(
            now=time.time(),
            history_s=HISTORY_S,
            has_history=bool(board.history),
            reload_refused=board.is_reload_refused,
            failing_outputs=_failing(board),
            panels=[_describe(panel) for panel in board.panels],
        )

    @app.get("/frame/<int:number>.jpg")
    def frame(number: int) -> Response:
        (image := latest(number)[1].drawn()).thumbnail(_LARGEST_FRAME)
        return Response(as_jpeg(image), mimetype="image/jpeg")

    @app.get("/view/<int:number>")
    def view(number: int) -> Response:
        """A picture with its time and its points, which the page draws at the screen's size."""
        reading, view = latest(number)
        width, height = size_of(view.pixels)
        wanted = min(max(request.args.get("width", width, type=int), 64), width, _WIDEST_VIEW)
        image = Image.fromarray(scaled_pixels(view.pixels, (wanted, -(-height * wanted // width))))
        points = view.result.points
        image = draw_layers(image, [], view.result.density) if points is None else image
        return jsonify(
            time=reading.time,
            picture=as_data_url(image),
            points=[] if points is None else (points[:, :2] / (width, height)).round(4).tolist(),
        )

    @app.post("/shapes/<int:number>")
    def shapes(number: int) -> Response:
        """It changes nothing."""
        return jsonify(toml=checked_toml(panel_of(number).counter, request.get_json()))

    def health() -> tuple[bool, dict[str, Any]]:
        counters, failing = board.counters, _failing(board)
        counting = sum(map(board.is_counting, counters))
        is_well = counting >= request.args.get("need", len(counters) or 1, type=int) and not failing
        return is_well, {"cameras": len(counters), "counting": counting, "failing_outputs": failing}

    metrics.add_routes(app, health)
    return app


def _failing(board: Board) -> list[str]:
    """Names alone: the health check needs no token, and a fault may hold a path or a host."""
    return [output.name for output in board.outputs if output.fault]


def _describe(panel: Panel) -> dict[str, Any]:
    latest, counter = panel.latest, panel.counter
    return {
        "number": panel.number,
        "camera": counter.camera.name,
        "class": panel.class_name,
        **{kind: msgspec.to_builtins(getattr(counter.settings, kind)) for kind in SHAPES},
        "alerts": [alert.name for alert in counter.alerts.get(panel.class_name, [])],
        "time": latest[0].time if latest else None,
        "reading": latest[0].as_line() if latest else None,
        "history": list(panel.history),
    }
