"""What each address of `serve` answers."""

import io
from typing import IO, Any

import prometheus_client as prometheus
from flask import Flask, Request, Response, jsonify, request
from werkzeug.exceptions import HTTPException

from edgecount.runtime.counter import Counter
from edgecount.runtime.errors import BackendError, EdgecountError, UndecodableError, UsageError
from edgecount.service.admission import MOST_BYTES, TooLargeError, admitted_pixels, wanted_classes
from edgecount.service.openapi import description
from edgecount.service.queue import BusyError, Job, Queue
from edgecount.text import split_list
from edgecount.web.access import guarded_app
from edgecount.web.connections import Capacity
from edgecount.web.monitoring import Monitoring
from edgecount.web.settings import WebSettings

_SPARE_THREADS, _FINISH_S = 4, 600
_PARAMETERS = {"class", "bundle", "draw"}
_STATUSES = {BusyError: 503, BackendError: 500, TooLargeError: 413, UndecodableError: 415}


class _InMemory(Request):
    """By default a large upload would go into a temporary file."""

    max_form_parts = 100

    def _get_file_stream(self, *_: Any, **__: Any) -> IO[bytes]:
        return io.BytesIO()


class Service:
    def __init__(self, counters: dict[str, Counter], places: int) -> None:
        """The first of `counters` is the default. `places` is the length of the queue."""
        self._counters, self._monitoring = counters, Monitoring()
        self._schedulers = [counter.predictor.scheduler for counter in counters.values()]
        self.queue = Queue(places, self._monitoring)
        # With a thread for each place and some more, a refusal waits for nothing.
        self.capacity = Capacity(MOST_BYTES, places + _SPARE_THREADS, _FINISH_S, True)
        shared: dict[str, Any] = {"namespace": "edgecount", "registry": self._monitoring.registry}
        self._requests = prometheus.Counter("requests", "For a count.", ["status"], **shared)
        prometheus.Gauge("queue_length", "Pictures in hand.", **shared).set_function(
            self.queue.__len__
        )
        labels = ["bundle", "model", "backend", "precision"]
        models = prometheus.Gauge("model_info", "What counts.", labels, **shared)
        for name, counter in counters.items():
            models.labels(name, counter.bundle.identifier, counter.backend, counter.precision).set(
                1
            )

    @property
    def failure(self) -> BackendError | None:
        """What has ended the counting for good."""
        return next((each.failure for each in self._schedulers if each.failure), None)

    def app(self, settings: WebSettings) -> Flask:
        app = guarded_app(__name__, settings)
        app.request_class, app.config["MAX_FORM_MEMORY_SIZE"] = _InMemory, MOST_BYTES
        self._monitoring.add_routes(app, self._health)

        @app.errorhandler(EdgecountError)
        def explain(error: EdgecountError) -> Any:
            status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), 400)
            return jsonify(error=str(error)), status, {"Retry-After": "1"} if status == 503 else {}

        @app.errorhandler(HTTPException)
        def shorten(error: HTTPException) -> Any:
            return jsonify(error=error.name.lower()), error.code

        @app.after_request
        def record(response: Response) -> Response:
            if request.endpoint == "count":
                self._requests.labels(response.status_code).inc()
            return response

        @app.post("/count")
        def count() -> Response:
            return jsonify(self.queue.answer(self._job()))

        @app.get("/bundles")
        def bundles() -> Response:
            listed = [
                {"name": name, "classes": counter.classes, "model": counter.bundle.identifier}
                for name, counter in self._counters.items()
            ]
            return jsonify(bundles=listed)

        @app.get("/openapi.json")
        def openapi() -> Response:
            return jsonify(description(list(self._counters), needs_token=bool(settings.token)))

        return app

    def _health(self) -> tuple[bool, dict[str, Any]]:
        """A full queue is no fault."""
        is_counting = all(scheduler.is_healthy for scheduler in self._schedulers)
        return is_counting, {"counting": is_counting, "queue": len(self.queue)}

    def _job(self) -> Job:
        given = request.args.copy()
        # curl calls any body a form, so only one with parts is taken for that.
        if request.mimetype == "multipart/form-data":
            if len(files := [file for _, file in request.files.items(multi=True)]) != 1:
                raise UsageError(f"a form must hold one picture as a file, not {len(files)}")
            source, contents = files[0].filename, files[0].read()
            given.update(request.form)
        else:
            source, contents = None, request.get_data(cache=False)
        if not contents:
            raise UsageError("send a picture as the body, or as a form's file")
        if unknown := set(given) - _PARAMETERS:
            raise UsageError(f"no parameter '{min(unknown):.40}', only class, bundle and draw")
        names = set(given.getlist("bundle")) - {""} or {next(iter(self._counters))}
        if len(names) > 1 or (counter := self._counters.get(names.pop())) is None:
            raise UsageError(f"`bundle` is one of: {', '.join(self._counters)}")
        if (draw := given.get("draw", "false").lower()) not in ("true", "false"):
            raise UsageError("`draw` is true or false")
        classes = wanted_classes(counter, split_list(given.getlist("class")))
        has_left = request.environ.get("waitress.client_disconnected", lambda: False)
        pixels = admitted_pixels(counter, contents)
        return Job(
            counter, contents, pixels, classes, (source or "-")[:255], draw == "true", has_left
        )
