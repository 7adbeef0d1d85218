"""Counting with the YOLOX-Nano detector (Megvii, Apache-2.0), as a peer for the starters."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torchvision.ops import nms

from edgecount.runtime.backends.openvino import library

PERSON = (0,)
VEHICLES = (2, 5, 7)
"""COCO's numbers for car, bus and truck."""

SIDE, STRIDES, PADDING_GREY = 416, (8, 16, 32), 114
THRESHOLD, MOST_OVERLAP = 0.3, 0.45


Network = Callable[[np.ndarray], np.ndarray]
"""From uint8 BGR (416, 416, 3) to (cells, 85)."""


def on_onnxruntime(model: Path) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name

    def run(square):
        planes = np.ascontiguousarray(square.transpose(2, 0, 1)[None], np.float32)
        return session.run(None, {name: planes})[0][0]

    return run


def on_openvino(model: Path) -> Network:
    """At its own defaults, which use bfloat16 where the processor has it."""
    openvino = library()
    core = openvino.Core()
    steps = openvino.preprocess.PrePostProcessor(core.read_model(model))
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    request = core.compile_model(steps.build(), "CPU").create_infer_request()
    return lambda square: request.infer(square[None], share_inputs=True, share_outputs=True)[0][0]


RUNTIMES = {"onnxruntime": on_onnxruntime, "openvino": on_openvino}


def fitted_size(width: int, height: int) -> tuple[int, int]:
    factor = SIDE / max(width, height)
    return int(width * factor), int(height * factor)


class Yolox:
    def __init__(self, model: Path, classes: Iterable[int], runtime: str = "onnxruntime") -> None:
        self._network = RUNTIMES[runtime](model)
        self._classes = [5 + number for number in classes]
        self._cells = np.array(
            [
                (column, row, stride)
                for stride in STRIDES
                for row, column in np.ndindex(SIDE // stride, SIDE // stride)
            ],
            np.float32,
        )

    def count(self, image: Image.Image) -> int:
        fitted = image.resize(fitted_size(*image.size), Image.Resampling.BILINEAR)
        return len(self.boxes(np.asarray(fitted)[..., ::-1]))

    def boxes(self, bgr: np.ndarray) -> np.ndarray:
        """(boxes, 4): left, top, right and bottom in a picture that has its `fitted_size`."""
        square = np.full((SIDE, SIDE, 3), PADDING_GREY, np.uint8)
        square[: bgr.shape[0], : bgr.shape[1]] = bgr
        rows = self._network(square)
        scores = rows[:, 4] * rows[:, self._classes].max(axis=1)
        sure = scores > THRESHOLD
        rows, cells = rows[sure], self._cells[sure]
        middles = (rows[:, :2] + cells[:, :2]) * cells[:, 2:]
        halves = np.exp(rows[:, 2:4]) * cells[:, 2:] / 2
        boxes = np.c_[middles - halves, middles + halves]
        kept = nms(torch.from_numpy(boxes), torch.from_numpy(scores[sure]), MOST_OVERLAP)
        return boxes[kept.numpy()]
