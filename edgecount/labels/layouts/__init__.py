"""Reading labelled data in whichever layout it has."""

from dataclasses import dataclass
from pathlib import Path

from edgecount.labels.layouts import (
    benchmarks,
    coco,
    label_studio,
    labelme,
    mot,
    via,
    xml_files,
    yolo,
)
from edgecount.labels.layouts.counts_csv import read_counts_csv
from edgecount.labels.layouts.slips import check_for_slips
from edgecount.labels.samples import Sample, Splits
from edgecount.labels.unfinished import without_left_out
from edgecount.runtime.errors import DataError

_BENCHMARKS = {
    "FSC-147": benchmarks.read_fsc147,
    "CARPK or PUCPR+": benchmarks.read_car_parks,
    "ShanghaiTech": benchmarks.read_shanghaitech,
    "UCF-QNRF": benchmarks.read_ucf_qnrf,
    "JHU-Crowd++": benchmarks.read_jhu,
    "NWPU-Crowd": benchmarks.read_nwpu,
}
LAYOUTS = _BENCHMARKS | {
    "COCO": coco.read_coco,
    "LabelMe": labelme.read_labelme,
    "YOLO": yolo.read_yolo,
    "Pascal VOC": xml_files.read_voc,
    "CVAT": xml_files.read_cvat,
    "Label Studio": label_studio.read_label_studio,
    "VIA": via.read_via,
    "MOT": mot.read_mot,
    "counts.csv": read_counts_csv,
}
SITE_LAYOUTS = [layout for layout in LAYOUTS if layout not in _BENCHMARKS]


@dataclass(frozen=True)
class Dataset:
    root: Path
    layout: str
    splits: Splits

    @property
    def is_benchmark(self) -> bool:
        return self.layout in _BENCHMARKS

    def split(self, *names: str) -> tuple[str, list[Sample]]:
        """The first of these splits that there is, with its name."""
        for name in names:
            if name in self.splits:
                return name, self.splits[name]
        raise DataError(f"{self.root}: has no split '{names[0]}', only {', '.join(self.splits)}")


def read_dataset(root: Path) -> Dataset:
    if not root.exists():
        raise DataError(f"{root}: no such file or folder")
    found = {}
    for layout, read in LAYOUTS.items():
        if splits := {name: samples for name, samples in sorted(read(root).items()) if samples}:
            found[layout] = splits
            # Its published labels are what is meant, whatever has been put beside them.
            if layout in _BENCHMARKS:
                break
    if not found:
        raise DataError(f"{root}: no labelled pictures in a known layout ({', '.join(LAYOUTS)})")
    if len(found) > 1:
        raise DataError(
            f"{root}: has labels as {' and as '.join(found)}; give the one file that is meant, "
            "or move the others away"
        )
    ((layout, splits),) = found.items()
    if "all" in splits and len(splits) > 1:
        raise DataError(
            f"{root}: some pictures are in a train, val or test split, "
            f"but {splits['all'][0].path} is in none"
        )
    for samples in splits.values():
        if missing := next((s.path for s in samples if not s.path.is_file()), None):
            raise DataError(f"{missing}: this picture is labelled but not there")
    splits = without_left_out(splits)
    if not splits:
        raise DataError(f"{root}: all its labelled pictures were left out in `edgecount label`")
    if layout not in _BENCHMARKS:
        check_for_slips(root, layout, splits)
    return Dataset(root, layout, splits)
