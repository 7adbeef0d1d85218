"""The addresses that give the history."""

import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edgecount.live.history.queries import Range, Reader
from edgecount.live.web.status import SiteStatus
from edgecount.runtime.errors import UsageError
from edgecount.web.responses import Download, json_response, refusal

_Answer = Callable[[Reader, Range, str | None, str | None], Response]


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
            return answer(Reader(status.history, wanted), wanted, given("camera"), given("class"))
        except sqlite3.Error as error:
            return refusal(503, f"the history cannot be read: {error}")

    return [Route("/history", partial(read, _chart)), Route("/history.csv", partial(read, _table))]


def _chart(reader: Reader, wanted: Range, camera: str | None, class_name: str | None) -> Response:
    with closing(reader):
        if camera is None or class_name is None:
            raise UsageError("name a `camera` and a `class`, or ask for /history.csv")
        found = reader.series(camera, class_name)
        heat = next((reader.heat(n) for s, n in found.items() if s.kind == "count"), None)
        series = [
            {"kind": series.kind, "name": series.name, "steps": reader.steps(series, number)}
            for series, number in found.items()
        ]
    cells = None if heat is None else heat.astype(float).round(5).tolist()
    return json_response({"edges": wanted.edges, "series": series, "heat": cells})


def _table(reader: Reader, _: Range, camera: str | None, class_name: str | None) -> Response:
    with ExitStack() as on_failure:
        on_failure.callback(reader.close)
        rows = reader.csv(camera, class_name)
        on_failure.pop_all()
    return Download(rows, "history.csv", "text/csv", reader.close)
