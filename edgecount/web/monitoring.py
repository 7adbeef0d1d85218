"""`/metrics` and `/health`, as `watch` and `serve` share them."""

from collections.abc import Callable
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edgecount.web.responses import json_response

HEALTH_PATH = "/health"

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

    def routes(self, health: Callable[[Request], tuple[bool, dict[str, Any]]]) -> list[Route]:
        """`health` gives whether all is well, and what anyone may know about it.

        It runs on the event loop, so that it queues behind no work, and must not block.
        """

        def exposition(_: Request) -> Response:
            return Response(generate_latest(self.registry), media_type=CONTENT_TYPE_LATEST)

        async def check(request: Request) -> Response:
            is_well, details = health(request)
            return json_response(details, 200 if is_well else 503)

        return [Route("/metrics", exposition), Route(HEALTH_PATH, check)]
