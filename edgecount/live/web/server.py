"""What each address of the live page answers."""

import json
import time
from pathlib import Path
from typing import Any

import msgspec
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from edgecount.live.outputs.base import View
from edgecount.live.readings import Reading
from edgecount.live.web.history import history_routes
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.shapes import SHAPES, checked_toml
from edgecount.live.web.status import HISTORY_S, Panel, SiteStatus
from edgecount.runtime.drawing import as_data_url, as_jpeg, draw_layers
from edgecount.runtime.errors import EdgecountError
from edgecount.runtime.images import scaled_pixels, size_of
from edgecount.web.access import guarded_app
from edgecount.web.responses import json_response
from edgecount.web.settings import WebSettings

_PAGE = Path(__file__).parent / "page"
_LARGEST_FRAME = (1280, 1280)
_WIDEST_VIEW = 1920


def make_app(settings: WebSettings, status: SiteStatus, metrics: Metrics) -> ASGIApp:
    def panel_of(request: Request) -> Panel:
        for panel in status.panels:
            if panel.number == request.path_params["number"]:
                return panel
        raise HTTPException(404)

    def latest(request: Request) -> tuple[Reading, View]:
        reading, view = panel_of(request).latest or (None, None)
        if reading is None or view is None:
            raise HTTPException(404)
        return reading, view

    def state(_: Request) -> Response:
        return json_response(
            {
                "now": time.time(),
                "history_s": HISTORY_S,
                "has_history": bool(status.history),
                "reload_refused": status.is_reload_refused,
                "failing_outputs": _failing(status),
                "panels": [_describe(panel) for panel in status.panels],
            }
        )

    def frame(request: Request) -> Response:
        _, view = latest(request)
        image = view.drawn()
        image.thumbnail(_LARGEST_FRAME)
        return Response(as_jpeg(image), media_type="image/jpeg")

    def view(request: Request) -> Response:
        """A picture with its time and its points, which the page draws at the screen's size."""
        reading, view = latest(request)
        width, height = size_of(view.pixels)
        wanted = min(max(_whole_number(request, "width", width), 64), width, _WIDEST_VIEW)
        image = Image.fromarray(scaled_pixels(view.pixels, (wanted, -(-height * wanted // width))))
        points = []
        if view.result.points is None:
            image = draw_layers(image, [], view.result.density)
        else:
            points = (view.result.points[:, :2] / (width, height)).round(4).tolist()
        return json_response(
            {"time": reading.time, "picture": as_data_url(image), "points": points}
        )

    def shapes(request: Request) -> Response:
        """It changes nothing."""
        return json_response({"toml": checked_toml(panel_of(request).counter, _json_of(request))})

    def health(request: Request) -> tuple[bool, dict[str, Any]]:
        counters = status.counters
        failing = _failing(status)
        counting = sum(map(status.is_counting, counters))
        is_well = counting >= _whole_number(request, "need", len(counters) or 1) and not failing
        return is_well, {"cameras": len(counters), "counting": counting, "failing_outputs": failing}

    routes = [
        Route("/state", state),
        Route("/frame/{number:int}.jpg", frame),
        Route("/view/{number:int}", view),
        Route("/shapes/{number:int}", shapes, methods=["POST"]),
        *history_routes(status),
        *metrics.routes(health),
    ]
    return guarded_app(settings, _PAGE, routes, {EdgecountError: 400})


def _whole_number(request: Request, name: str, default: int) -> int:
    try:
        return int(request.query_params.get(name, default))
    except ValueError:
        return default


def _json_of(request: Request) -> Any:
    """A browser lets no other site send this type of content."""
    if request.headers.get("Content-Type", "").partition(";")[0].lower() != "application/json":
        raise HTTPException(415)
    try:
        return json.loads(request.state.body)
    except ValueError:
        raise HTTPException(400) from None


def _failing(status: SiteStatus) -> list[str]:
    """Names alone: the health check needs no token, and a fault may hold a path or a host."""
    return [output.name for output in status.outputs if output.fault]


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
