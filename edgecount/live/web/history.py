"""The addresses that give the history."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

from flask import Blueprint, Response, jsonify, request

from edgecount.live.history.queries import Range, Reader
from edgecount.live.web.board import Board
from edgecount.runtime.errors import UsageError


def history_routes(board: Board) -> Blueprint:
    routes = Blueprint("history", __name__)

    def asked() -> tuple[Reader, Range, str | None, str | None]:
        if board.history is None:
            raise UsageError("no history is kept; set `history` under [outputs] in site.toml")
        given = request.args.get
        wanted = Range.parse(
            given("from", ""), given("to", ""), given("step", "hour"), given("zone", "")
        )
        return Reader(board.history, wanted), wanted, given("camera"), given("class")

    @routes.errorhandler(sqlite3.Error)
    def explain(error: Exception) -> tuple[Response, int]:
        return jsonify(error=f"the history cannot be read: {error}"), 503

    @routes.get("/history")
    def chart() -> Response:
        reader, wanted, camera, class_name = asked()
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
        return jsonify(edges=wanted.edges, series=series, heat=cells)

    @routes.get("/history.csv")
    def table() -> Response:
        reader, _, camera, class_name = asked()

        def rows() -> Iterator[str]:
            with closing(reader):
                yield from reader.csv(camera, class_name)

        download = {"Content-Disposition": "attachment; filename=history.csv"}
        return Response(rows(), mimetype="text/csv", headers=download)

    return routes
