"""What each address of `serve` answers."""

from functools import partial
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgecount.runtime.counter import Counter
from edgecount.runtime.errors import BackendError, UsageError
from edgecount.service.admission import MOST_BYTES, admitted_pixels, wanted_classes
from edgecount.service.forms import read_form
from edgecount.service.openapi import description
from edgecount.service.queue import Job, Queue
from edgecount.text import split_list
from edgecount.web.access import guarded_app
from edgecount.web.monitoring import Monitoring
from edgecount.web.responses import json_response
from edgecount.web.server import Capacity
from edgecount.web.settings import WebSettings

CAPACITY = Capacity(body_bytes=MOST_BYTES, finish_s=600, takes_eof_for_departure=True)

_PAGE = Path(__file__).parent / "page"
_COUNT_PATH = "/count"
_PARAMETERS = {"class", "bundle", "draw"}


class Service:
    def __init__(self, counters: dict[str, Counter], places: int) -> None:
        """The first of `counters` is the default. `places` is the length of the queue."""
        self._counters = counters
        self._schedulers = [counter.predictor.scheduler for counter in counters.values()]
        self._monitoring = Monitoring()
        self.queue = Queue(places, self._monitoring)
        shared: dict[str, Any] = {"namespace": "edgecount", "registry": self._monitoring.registry}
        self._requests = prometheus.Counter("requests", "For a count.", ["status"], **shared)
        length = prometheus.Gauge("queue_length", "Pictures in hand.", **shared)
        length.set_function(self.queue.__len__)
        labels = ["bundle", "model", "backend", "precision"]
        models = prometheus.Gauge("model_info", "What counts.", labels, **shared)
        for name, counter in counters.items():
            values = (name, counter.bundle.identifier, counter.backend, counter.precision)
            models.labels(*values).set(1)

    @property
    def failure(self) -> BackendError | None:
        """What has ended the counting for good."""
        return next((each.failure for each in self._schedulers if each.failure), None)

    def app(self, settings: WebSettings) -> ASGIApp:
        described = description(list(self._counters), needs_token=bool(settings.token))
        routes = [
            Route(_COUNT_PATH, self._count, methods=["POST"]),
            Route("/bundles", self._bundles),
            Route("/openapi.json", lambda _: json_response(described)),
            *self._monitoring.routes(self._health),
        ]
        return self._recording(guarded_app(settings, _PAGE, routes, statuses={}))

    def _recording(self, app: ASGIApp) -> ASGIApp:
        """From outside, so that a missing token and an unforeseen error are counted too."""

        async def recorded(scope: Scope, receive: Receive, send: Send) -> None:
            async def record(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._requests.labels(message["status"]).inc()
                await send(message)

            is_count = scope["path"] == _COUNT_PATH and scope["method"] == "POST"
            await app(scope, receive, record if is_count else send)

        return recorded

    async def _count(self, request: Request) -> Response:
        return await self.queue.answer(partial(self._job, request))

    def _bundles(self, _: Request) -> Response:
        listed = [
            {"name": name, "classes": counter.classes, "model": counter.bundle.identifier}
            for name, counter in self._counters.items()
        ]
        return json_response({"bundles": listed})

    def _health(self, _: Request) -> tuple[bool, dict[str, Any]]:
        """A full queue is no fault."""
        is_counting = all(scheduler.is_healthy for scheduler in self._schedulers)
        return is_counting, {"counting": is_counting, "queue": len(self.queue)}

    def _job(self, request: Request) -> Job:
        form = read_form(request.headers.get("Content-Type", ""), request.state.body)
        if len(form.files) != 1:
            raise UsageError(f"a form must hold one picture as a file, not {len(form.files)}")
        source, contents = form.files[0]
        if not contents:
            raise UsageError("send a picture as the body, or as a form's file")
        given = QueryParams([*request.query_params.multi_items(), *form.fields])
        if unknown := set(given) - _PARAMETERS:
            raise UsageError(f"no parameter '{min(unknown):.40}', only class, bundle and draw")
        counter = self._counter(given.getlist("bundle"))
        draw = given.get("draw", "false").lower()
        if draw not in ("true", "false"):
            raise UsageError("`draw` is true or false")
        classes = wanted_classes(counter, split_list(given.getlist("class")))
        pixels = admitted_pixels(counter, contents)
        name = (source or "-")[:255]
        return Job(counter, contents, pixels, classes, name, draw == "true", request.state.has_left)

    def _counter(self, names: list[str]) -> Counter:
        named = set(names) - {""} or {next(iter(self._counters))}
        if len(named) > 1 or not named <= self._counters.keys():
            raise UsageError(f"`bundle` is one of: {', '.join(self._counters)}")
        return self._counters[named.pop()]
