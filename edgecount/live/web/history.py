"""The addresses that give the history."""

import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edgecount.live.history.database import Series
from edgecount.live.history.queries import Range, Reader
from edgecount.live.outputs.base import slug
from edgecount.live.web.status import SiteStatus
from edgecount.runtime.errors import UsageError
from edgecount.web.responses import Download, json_response, refusal

_Answer = Callable[[Reader, Range, QueryParams], Response]


def history_routes(status: SiteStatus) -> list[Route]:
    def read(answer: _Answer, request: Request) -> Response:
        if status.history is None:
            raise UsageError(
                "no history is kept; that takes a live camera, and `history` under [outputs]"
            )
        given = request.query_params.get
        wanted = Range.parse(
            given("from", ""), given("to", ""), given("step", "hour"), given("zone", "")
        )
        try:
            return answer(Reader(status.history, wanted), wanted, request.query_params)
        except sqlite3.Error as error:
            return refusal(503, f"the history cannot be read: {error}")

    return [
        Route("/history", partial(read, _chart)),
        Route("/history.csv", partial(read, _table)),
        Route("/visitors", partial(read, _visitors)),
    ]


def _chart(reader: Reader, wanted: Range, query: QueryParams) -> Response:
    with closing(reader):
        if "camera" not in query or "class" not in query:
            raise UsageError("name a `camera` and a `class`, or ask for /history.csv")
        found = reader.series(query["camera"], query["class"])
        heat = next((reader.heat(n) for s, n in found.items() if s.kind == "count"), None)
        series = [
            {"kind": series.kind, "name": series.name, "steps": reader.steps(series, number)}
            for series, number in found.items()
        ]
    cells = None if heat is None else heat.astype(float).round(5).tolist()
    return json_response({"edges": wanted.edges, "series": series, "heat": cells})


def _visitors(reader: Reader, wanted: Range, query: QueryParams) -> Response:
    """The entries at several doors together, each given as a `camera` and a `line`."""
    cameras = query.getlist("camera")
    lines = query.getlist("line")
    with closing(reader):
        if not 0 < len(cameras) == len(lines) or "class" not in query:
            raise UsageError("name a `class`, and a `camera` and a `line` for each door")
        doors = zip(cameras, lines, strict=True)
        steps = reader.sums({Series(camera, query["class"], "in", line) for camera, line in doors})
    return json_response({"edges": wanted.edges, "steps": steps})


def _table(reader: Reader, wanted: Range, query: QueryParams) -> Response:
    camera = query.get("camera")
    with ExitStack() as on_failure:
        on_failure.callback(reader.close)
        rows = reader.csv(camera, query.get("class"))
        on_failure.pop_all()
    subject = "site" if camera is None else slug(camera or "spaces")
    name = f"{subject}_{wanted.label}_by-{query.get('step', 'hour')}.csv"
    return Download(rows, name, "text/csv", reader.close)
