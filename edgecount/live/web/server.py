"""What each address of the live page answers."""

import io
import time
from typing import Any

from flask import Flask, Response, abort, jsonify, request
from prometheus_client import CONTENT_TYPE_LATEST

from edgecount.live.outputs.base import Output
from edgecount.live.site import WebSettings
from edgecount.live.web.access import guarded_app
from edgecount.live.web.board import HISTORY_S, Board, Panel
from edgecount.live.web.connections import HEALTH_PATH
from edgecount.live.web.metrics import Metrics

_LARGEST_PICTURE = (1280, 1280)


def make_app(settings: WebSettings, board: Board, metrics: Metrics, outputs: list[Output]) -> Flask:
    app = guarded_app(__name__, settings)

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


def _describe(panel: Panel) -> dict[str, Any]:
    latest = panel.latest
    return {
        "camera": panel.counter.camera.name,
        "class": panel.class_name,
        "reading": latest[0].as_line() if latest else None,
        "history": list(panel.history),
    }
