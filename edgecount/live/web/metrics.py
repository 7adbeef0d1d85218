"""Prometheus metrics. A camera that is unavailable has no count at all."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgecount.live.web.status import SiteStatus
from edgecount.text import printable
from edgecount.web.monitoring import Monitoring


class Metrics(Monitoring, Collector):
    def __init__(self, status: SiteStatus) -> None:
        super().__init__()
        self._status = status
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._counts()
        yield from self._lines()
        yield from self._spaces()
        yield from self._cameras()
        yield GaugeMetricFamily(
            "edgecount_reload_refused", "1 if the last reload was.", self._status.is_reload_refused
        )
        lost = CounterMetricFamily(
            "edgecount_readings_dropped", "Lost by an output.", labels=["output"]
        )
        for output in self._status.outputs:
            lost.add_metric([output.name], output.dropped)
        yield lost

    def _counts(self) -> list[Metric]:
        count = _gauge("count", "In the last counted frame.", "class")
        smoothed = _gauge("smoothed_count", "The running median.", "class")
        doubtful = _gauge("count_doubtful", "1 if the count may be wrong.", "class")
        rows = _gauge("working_rows", "Of the frame as the network saw it.", "class")
        zones = _gauge("zone_count", "In one zone.", "class", "zone")
        dwell = _gauge("dwell_seconds", "The recent mean stay in one zone.", "class", "zone")
        alerts = _gauge("alert", "1 while an alert is on.", "class", "alert")
        for reading in filter(None, (panel.counted for panel in self._status.panels)):
            labels = [printable(reading.camera), reading.class_name]
            count.add_metric(labels, reading.count or 0)
            smoothed.add_metric(labels, reading.smoothed or 0)
            doubtful.add_metric(labels, bool(reading.doubts))
            if reading.working_size:
                rows.add_metric(labels, reading.working_size[1])
            by_name = ((zones, reading.zones), (dwell, reading.dwell), (alerts, reading.alerts))
            for family, values in by_name:
                for name, value in values.items():
                    if value is not None:
                        family.add_metric([*labels, name], float(value))
        return [count, smoothed, doubtful, rows, zones, dwell, alerts]

    def _lines(self) -> list[Metric]:
        """Totals stay true while a camera is unavailable."""
        names = ["camera", "class", "line", "direction"]
        crossings = CounterMetricFamily("edgecount_crossings", "Of one line.", labels=names)
        incomplete = _gauge(
            "lines_incomplete", "1 if crossings may have been missed lately.", "class"
        )
        for reading, _ in filter(None, (panel.latest for panel in self._status.panels)):
            labels = [printable(reading.camera), reading.class_name]
            for line, totals in reading.lines.items():
                for direction, total in totals.items():
                    crossings.add_metric([*labels, line, direction], total)
            if reading.lines:
                incomplete.add_metric(labels, bool(reading.lines_incomplete))
        return [crossings, incomplete]

    def _spaces(self) -> list[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            names = ["space", "class", *labels]
            return GaugeMetricFamily(f"edgecount_{name}", meaning, labels=names)

        inside = gauge("occupancy", "How many are inside.")
        doubtful = gauge("occupancy_doubtful", "1 while a door's totals are.")
        missed = gauge("occupancy_may_have_missed", "1 from a gap until a reset or a correction.")
        visitors = gauge("visitors_today", "Entries since the space's day began.")
        imbalance = gauge("imbalance_today", "Entries less exits that nobody inside accounts for.")
        alerts = gauge("space_alert", "1 while an alert is on.", "alert")
        for space in self._status.spaces:
            reading = space.latest
            if reading is None:
                continue
            labels = [printable(space.name), space.plan.class_name]
            inside.add_metric(labels, reading.occupancy.inside)
            doubtful.add_metric(labels, bool(reading.doubt))
            missed.add_metric(labels, reading.occupancy.may_have_missed)
            visitors.add_metric(labels, reading.occupancy.today.entered)
            imbalance.add_metric(labels, reading.occupancy.today.imbalance)
            for name, is_on in reading.alerts.items():
                alerts.add_metric([*labels, name], is_on)
        return [inside, doubtful, missed, visitors, imbalance, alerts]

    def _cameras(self) -> list[Metric]:
        up = _gauge("camera_up", "1 while the camera is being counted.")
        turned = _gauge("camera_turned", "1 until its new view is accepted.")
        age = _gauge("frame_age_seconds", "Since its newest frame arrived.")
        models = _gauge("model_info", "What counts it.", "model", "backend", "precision")
        frames, dropped, unchanged, reconnects = (
            CounterMetricFamily(f"edgecount_{name}", meaning, labels=["camera"])
            for name, meaning in (
                ("frames", "Decoded frames."),
                ("frames_dropped", "Decoded frames that a newer one replaced."),
                ("frames_unchanged", "Frames that showed nothing new, and kept the last count."),
                ("reconnects", "Attempts to connect again."),
            )
        )
        for counter in self._status.counters:
            camera, labels = counter.camera, [printable(counter.camera.name)]
            up.add_metric(labels, self._status.is_counting(counter))
            turned.add_metric(labels, self._status.is_turned(counter))
            models.add_metric(
                [*labels, counter.model, counter.backend.name, counter.backend.precision], 1
            )
            if camera.last_frame is not None:
                age.add_metric(labels, time.monotonic() - camera.last_frame)
            frames.add_metric(labels, camera.frames)
            dropped.add_metric(labels, camera.dropped)
            unchanged.add_metric(labels, counter.unchanged_frames)
            reconnects.add_metric(labels, camera.reconnects)
        return [up, turned, age, models, frames, dropped, unchanged, reconnects]


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"edgecount_{name}", meaning, labels=["camera", *labels])
