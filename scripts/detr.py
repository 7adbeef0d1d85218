"""Find people and vehicles with DETR, in the data sets that label only the one or the other.

    pip install transformers openvino
    python scripts/detr.py FOLDER [SET...]      # half an hour on one core with bfloat16

FOLDER holds the sets. Each gains `detr/`, with a text file for each picture and in it a row for
each find: COCO's class number, the box as YOLO writes it, and the score.
"""

import argparse
from pathlib import Path

import numpy as np
import openvino
import torch
from PIL import Image
from transformers import DetrForObjectDetection

from edgecount.runtime.images import read_picture, require_pictures

# Width and height. The pictures were squashed to squares, and most had been wider than high.
SIZES = {
    "open-images-people": (512, 416),
    "coco-people": (512, 416),
    "vehicles-dhaka": (864, 608),
    "vehicles-from-bridges": (928, 544),
    "vehicles-mauritius": (704, 704),
}
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
LEAST_SCORE = 0.1


class Detector(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        name = "facebook/detr-resnet-50"
        self.model = DetrForObjectDetection.from_pretrained(name, use_kernels=False)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.model(pixel_values=pixels)
        # The last class is "nothing".
        return found.logits.softmax(-1)[0, :, :-1], found.pred_boxes[0]


def detect(root: Path, size: tuple[int, int], detector: Detector) -> None:
    """It goes on where an earlier run has stopped."""
    example = torch.zeros(1, 3, size[1], size[0])
    graph = openvino.convert_model(detector, example_input=example, input=list(example.shape))
    compiled = openvino.compile_model(graph, "CPU")
    (root / "detr").mkdir(exist_ok=True)
    for path in require_pictures(root / "images"):
        if (file := root / "detr" / f"{path.stem}.txt").exists():
            continue
        picture = read_picture(path).resize(size, Image.Resampling.BILINEAR)
        pixels = (np.asarray(picture, np.float32) / 255 - MEAN) / DEVIATION
        scores, boxes = compiled(pixels.transpose(2, 0, 1)[None]).to_tuple()
        rows = np.c_[scores.argmax(axis=1), boxes, scores.max(axis=1)]
        np.savetxt(file, rows[rows[:, 5] > LEAST_SCORE], "%.4g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SIZES))
    arguments = parser.parse_args()
    detector = Detector().eval()
    for name in arguments.sets:
        detect(arguments.folder / name, SIZES[name], detector)
