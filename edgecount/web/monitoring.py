"""`/metrics` and `/health`, as `watch` and `serve` share them."""

from collections.abc import Callable
from typing import Any

from flask import Flask, Response, jsonify
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from edgecount.web.connections import HEALTH_PATH

_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Monitoring:
    """It has the process's metrics and the stages' times. Others go into its `registry`."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._stages = Histogram(
            "edgecount_stage_seconds",
            "Time per picture and stage.",
            ["stage"],
            registry=self.registry,
            buckets=_BUCKETS_S,
        )

    def observe(self, stage: str, seconds: float) -> None:
        self._stages.labels(stage).observe(seconds)

    def add_routes(self, app: Flask, health: Callable[[], tuple[bool, dict[str, Any]]]) -> None:
        """`health` gives whether all is well, and what anyone may know about it."""

        @app.get("/metrics")
        def exposition() -> Response:
            return Response(generate_latest(self.registry), content_type=CONTENT_TYPE_LATEST)

        @app.get(HEALTH_PATH)
        def check() -> tuple[Response, int]:
            is_well, details = health()
            return jsonify(details), 200 if is_well else 503
