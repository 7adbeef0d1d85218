"""An audit from the recording to all that its page shows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from edgecount.analytics.geometry import LineGeometry
from edgecount.cameras.sources.recording import is_still
from edgecount.live.audit.advice import advice_for
from edgecount.live.audit.findings import Findings, Mark, Passage
from edgecount.live.audit.pictures import CLOSE_UP, close_up, pictures_at
from edgecount.live.audit.totals import LineTotals, accuracy
from edgecount.live.readings import Reading
from edgecount.live.site import CameraSettings, Site
from edgecount.live.watch import Watch
from edgecount.runtime.drawing import as_data_url
from edgecount.runtime.errors import SourceError
from edgecount.runtime.progress import SILENT, Progress

MOST_PICTURES = 1000
_LARGEST_VIEW = (1280, 1280)


@dataclass
class Audit:
    camera: CameraSettings
    findings: Findings
    tallies: dict[str, LineTotals]
    """By line."""
    is_whole: bool
    """Whether all of the recording could be read."""
    view: str | None = None
    pictures: dict[Passage | Mark, str] = field(default_factory=dict)
    """These and the `view` are data URLs."""

    @property
    def reading(self) -> Reading:
        """One of the last frame that was counted."""
        return next(iter(self.findings.last_counted.values()))

    @property
    def frame_size(self) -> tuple[int, int]:
        assert self.reading.size
        return self.reading.size

    def accuracy(self, line: str | None = None) -> float | None:
        """Without a line, of all that have a tally."""
        names = [name for name in self.tallies if line in (None, name)]
        return accuracy((self.findings.totals(name), self.tallies[name]) for name in names)

    def advice(self, line: str) -> list[str]:
        geometry = LineGeometry(self.camera.lines, self.frame_size)
        return list(advice_for(line, self.findings.traffic, geometry))


def run_audit(site: Site, tallies: dict[str, LineTotals], progress: Progress = SILENT) -> Audit:
    """`site` is as `site_to_audit` gives it. It is played by the same loop as any other."""
    (camera,) = site.cameras
    recording = Path(camera.source)
    if recording.is_file() and is_still(recording):
        raise SourceError(f"{recording.name} is a single picture, and an audit takes a video")
    findings = Findings(camera.lines)
    watch = Watch(site, progress)
    try:
        with progress.bar("Counting") as bar:

            def should_stop() -> bool:
                bar.update(findings.frames, f"at {as_time(findings.position)} of the recording")
                return False

            is_whole = watch.run(should_stop, findings)
    finally:
        watch.close()
    if not findings.frames:
        causes = "; ".join(mark.cause for mark in findings.marks)
        raise SourceError(f"no frame of {recording.name} can be counted: {causes}")
    audit = Audit(camera, findings, tallies, is_whole)
    _take_pictures(audit, progress)
    return audit


def as_time(position: float) -> str:
    """As a player shows it, to a tenth of a second."""
    minutes, tenths = divmod(round(10 * position), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else f"{minutes}") + f":{tenths / 10:04.1f}"


def _take_pictures(audit: Audit, progress: Progress) -> None:
    findings = audit.findings
    lines = {line.name: line for line in audit.camera.lines}

    def take_view(frame: Image.Image) -> None:
        view = frame.copy()
        view.thumbnail(_LARGEST_VIEW)
        audit.view = as_data_url(view)

    def take_mark(mark: Mark, frame: Image.Image) -> None:
        audit.pictures[mark] = as_data_url(ImageOps.contain(frame, CLOSE_UP))

    def take_passage(passage: Passage, frame: Image.Image) -> None:
        crossing = passage.crossing
        audit.pictures[passage] = as_data_url(close_up(frame, lines[crossing.line], crossing))

    shots: list[tuple[float, Callable[[Image.Image], None]]] = [
        (findings.first_position or 0, take_view),
        *((m.position, partial(take_mark, m)) for m in findings.marks if m.position is not None),
        *((each.position, partial(take_passage, each)) for each in _spread(findings.passages)),
    ]
    shots.sort(key=lambda shot: shot[0])
    with progress.bar("Taking pictures", len(shots)) as bar:
        for number, frame in pictures_at(audit.camera, [position for position, _ in shots]):
            shots[number][1](frame)
            bar.update(number + 1)


def _spread(passages: list[Passage]) -> list[Passage]:
    """All, or as many as get a picture, from the first to the last."""
    numbers = np.linspace(0, len(passages) - 1, min(len(passages), MOST_PICTURES))
    return [passages[round(number)] for number in numbers]
