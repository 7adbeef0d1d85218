"""What a user would build in place of `watch`: PyAV, YOLOX-Nano and a tracker, in one loop.

python -m scripts.yolox_pipeline MODEL CLIP [--runtime onnxruntime]

It prints a JSON line for each frame, with the crossings of the vertical line at half the width.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import typer
from av.video.reformatter import VideoReformatter
from scipy.optimize import linear_sum_assignment

from scripts.yolox import PERSON, Yolox, fitted_size

LEAST_OVERLAP, MOST_MISSES = 0.1, 10
DEAD_BAND = 0.01
"""Either side of the line, as a share of the width."""


@dataclass
class Track:
    box: np.ndarray
    step: np.ndarray
    misses: int = 0
    side: int = 0


class BoxTracker:
    """As SORT, with a smoothed step for its Kalman filter: boxes are matched by their overlap."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []

    def update(self, boxes: np.ndarray) -> None:
        for track in self.tracks:
            track.box = track.box + track.step
            track.misses += 1
        shares = overlaps(np.reshape([track.box for track in self.tracks], (-1, 4)), boxes)
        is_new = np.ones(len(boxes), bool)
        for row, column in zip(*linear_sum_assignment(-shares), strict=True):
            if shares[row, column] >= LEAST_OVERLAP:
                track = self.tracks[row]
                error = (boxes[column] - track.box).reshape(2, 2).mean(axis=0)
                track.step = track.step + np.tile(error, 2) / (2 * track.misses)
                track.box = boxes[column]
                track.misses = 0
                is_new[column] = False
        self.tracks = [track for track in self.tracks if track.misses <= MOST_MISSES]
        self.tracks += [Track(box, np.zeros(4)) for box in boxes[is_new]]


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first, second): the intersection over the union."""
    starts = np.maximum(first[:, None, :2], second[:, :2])
    shared = (np.minimum(first[:, None, 2:], second[:, 2:]) - starts).clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second)]
    return shared / (areas[0][:, None] + areas[1] - shared)


def readings(detector: Yolox, clip: Path) -> Iterator[str]:
    scaler = VideoReformatter()
    converter = VideoReformatter()
    tracker = BoxTracker()
    totals = {"in": 0, "out": 0}
    with av.open(clip) as container:
        for frame in container.decode(video=0):
            width, height = fitted_size(frame.width, frame.height)
            # In two steps, which is quicker than FFmpeg's one, and what `watch` does.
            small = scaler.reformat(frame, width, height)
            boxes = detector.boxes(converter.reformat(small, format="bgr24").to_ndarray())
            tracker.update(boxes)
            for track in tracker.tracks:
                past = (track.box[0] + track.box[2]) / (2 * width) - 0.5
                if not track.misses and abs(past) > DEAD_BAND:
                    side = 1 if past > 0 else -1
                    totals["in" if side > 0 else "out"] += track.side == -side
                    track.side = side
            yield json.dumps({"count": len(boxes), "lines": {"door": totals}})


def main(model: Path, clip: Path, runtime: str = "openvino") -> None:
    for line in readings(Yolox(model, PERSON, runtime), clip):
        print(line, flush=True)


if __name__ == "__main__":
    typer.run(main)
