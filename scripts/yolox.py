"""Counting with the YOLOX-Nano detector (Megvii, Apache-2.0), as a peer for the starters."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torchvision.ops import nms

PERSON = (0,)
VEHICLES = (2, 5, 7)
"""COCO's numbers for car, bus and truck."""

SIDE, STRIDES, PADDING_GREY = 416, (8, 16, 32), 114
THRESHOLD, MOST_OVERLAP = 0.3, 0.45


class Yolox:
    def __init__(self, model: Path, classes: Iterable[int]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._classes = list(classes)
        self._cells = np.array(
            [
                (column, row, stride)
                for stride in STRIDES
                for row, column in np.ndindex(SIDE // stride, SIDE // stride)
            ],
            np.float32,
        )

    def count(self, image: Image.Image) -> int:
        factor = SIDE / max(image.size)
        size = (int(image.width * factor), int(image.height * factor))
        square = Image.new("RGB", (SIDE, SIDE), (PADDING_GREY,) * 3)
        square.paste(image.resize(size, Image.Resampling.BILINEAR))
        bgr = np.asarray(square, np.float32).transpose(2, 0, 1)[None, ::-1]
        name = self._session.get_inputs()[0].name
        rows = self._session.run(None, {name: np.ascontiguousarray(bgr)})[0][0]

        scores = rows[:, 4] * rows[:, 5:][:, self._classes].max(axis=1)
        strides = self._cells[:, 2:]
        middles = (rows[:, :2] + self._cells[:, :2]) * strides
        halves = np.exp(rows[:, 2:4]) * strides / 2
        boxes = np.c_[middles - halves, middles + halves]
        sure = scores > THRESHOLD
        return len(nms(torch.from_numpy(boxes[sure]), torch.from_numpy(scores[sure]), MOST_OVERLAP))
