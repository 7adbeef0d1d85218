"""What each address of the live page answers."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import msgspec
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from edgecount.live.outputs.base import View
from edgecount.live.readings import Reading
from edgecount.live.site import SHAPES
from edgecount.live.site_file import checked
from edgecount.live.spaces import Space
from edgecount.live.web.history import history_routes
from edgecount.live.web.metrics import Metrics
from edgecount.live.web.shapes import checked_shapes
from edgecount.live.web.status import HISTORY_S, Panel, SiteStatus
from edgecount.runtime.drawing import as_data_url, as_jpeg, draw_layers
from edgecount.runtime.errors import EdgecountError, UsageError
from edgecount.runtime.images import scaled_pixels, size_of
from edgecount.tables import Name, Table
from edgecount.web.access import guarded_app
from edgecount.web.responses import json_response, refusal
from edgecount.web.settings import WebSettings

_PAGE = Path(__file__).parent / "page"
_LARGEST_FRAME = (1280, 1280)
_WIDEST_VIEW = 1920


class _Correction(Table, frozen=True, kw_only=True):
    space: Name
    inside: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]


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
                "spaces": [_describe_space(space) for space in status.spaces],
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
        counter = panel_of(request).counter
        stored = status.stored_names(counter.camera.name)
        toml, notes = checked_shapes(counter, _json_of(request), stored)
        names = {kind: sorted(each) for kind, each in stored.items()}
        return json_response({"toml": toml, "notes": notes, "stored_names": names})

    def correct(request: Request) -> Response:
        wanted = checked(_json_of(request), _Correction)
        named = [space for space in status.spaces if space.name == wanted.space]
        if not named:
            raise UsageError(f"the site has no space '{wanted.space}'")
        if not named[0].correct(wanted.inside):
            return refusal(503, "it is set, but the totals file cannot be written; see the log")
        return json_response(_describe_space(named[0]))

    def accept(request: Request) -> Response:
        _json_of(request)
        camera = panel_of(request).counter.camera.name
        status.reporters[camera].accept_view()
        return json_response({"camera": camera})

    def health(request: Request) -> tuple[bool, dict[str, Any]]:
        counters = status.counters
        failing = _failing(status)
        counting = sum(map(status.is_counting, counters))
        details = {"cameras": len(counters), "counting": counting, "failing_outputs": failing}
        turned = sum(status.is_counting(each) and status.is_turned(each) for each in counters)
        if turned:
            details["turned"] = turned
        needed = _whole_number(request, "need", len(counters) or 1)
        return counting - turned >= needed and not failing, details

    routes = [
        Route("/state", state),
        Route("/frame/{number:int}.jpg", frame),
        Route("/view/{number:int}", view),
        Route("/shapes/{number:int}", shapes, methods=["POST"]),
        Route("/occupancy", correct, methods=["POST"]),
        Route("/accept/{number:int}", accept, methods=["POST"]),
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
    except (ValueError, RecursionError):
        raise HTTPException(400) from None


def _failing(status: SiteStatus) -> list[str]:
    """Names alone: the health check needs no token, and a fault may hold a path or a host."""
    return [output.name for output in status.outputs if output.fault]


def _describe_space(space: Space) -> dict[str, Any]:
    plan = space.plan
    latest = space.latest
    return {
        "name": space.name,
        "class": plan.class_name,
        "doors": [[camera, line] for camera, lines in plan.doors.items() for line in lines],
        "reset": plan.settings.reset,
        "alerts": [alert.name for alert in plan.settings.alerts],
        "is_recording": space.is_recording,
        "day": latest.occupancy.day if latest else None,
        "reading": {"inside": latest.occupancy.inside, **latest.details()} if latest else None,
    }


def _describe(panel: Panel) -> dict[str, Any]:
    latest, counter = panel.latest, panel.counter
    return {
        "number": panel.number,
        "camera": counter.camera.name,
        "class": panel.class_name,
        **{kind: msgspec.to_builtins(getattr(counter.settings, kind)) for kind in SHAPES},
        "alerts": [alert.name for alert in counter.alerts.get(panel.class_name, [])],
        "is_turned": bool(latest and latest[0].is_turned),
        "too_slow": counter.settings.why_too_slow,
        "time": latest[0].time if latest else None,
        "reading": latest[0].as_line() if latest else None,
        "history": list(panel.history),
    }
