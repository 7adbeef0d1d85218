"""A folder's pictures, and the labels that they have already."""

import logging
from pathlib import Path

from edgecount.labelling.marks import Mark
from edgecount.labelling.picture import LabelledPicture
from edgecount.labels.layouts import LAYOUTS, SITE_LAYOUTS, labelme
from edgecount.labels.samples import Sample
from edgecount.runtime.errors import DataError
from edgecount.runtime.images import require_pictures, time_order

_log = logging.getLogger(__name__)


class LabelFolder:
    """Threads and processes may share it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        everything = sorted(require_pictures(root), key=time_order)
        # Training would not find labels that lie deeper.
        paths = [path for path in everything if len(path.relative_to(root).parts) <= 2]
        if not paths:
            raise DataError(f"{root}: its pictures must be in it, or one folder down")
        if deep := len(everything) - len(paths):
            _log.warning("%d pictures are more than one folder down, and are left out", deep)
        self.pictures = [LabelledPicture(*pair) for pair in _label_files(root, paths).items()]
        self._elsewhere = _other_labels(root)
        names = {sample.name for samples in self._elsewhere.values() for sample in samples}
        for picture in self.pictures:
            draft = picture.draft()
            names.update(mark.name for mark in picture.accepted() or [])
            names.update(mark.name for mark in (draft.marks if draft else []))
        self.classes = sorted(names - {""})

    def labelled_elsewhere(self, picture: Path) -> list[Mark] | None:
        """What labels in another layout say about it."""
        samples = self._elsewhere.get(picture.resolve())
        if samples is None:
            return None
        return [Mark(x, y, s.name) for s in samples for x, y in s.require_points().tolist()]


def _label_files(root: Path, pictures: list[Path]) -> dict[Path, Path]:
    """Each picture's LabelMe file, whether that is there yet or not."""
    existing: dict[Path, Path] = {}
    for file in labelme.labelme_files(root):
        try:
            picture = labelme.picture_of(file).resolve()
        except ValueError as error:
            _log.warning(
                "%s: %s. Put that right, or delete this file, before you train", file, error
            )
            continue
        if existing.setdefault(picture, file) != file:
            raise DataError(
                f"{picture.name} is labelled in both {existing[picture]} and {file}; "
                "remove one of them"
            )
    files = {path: existing.get(path.resolve(), path.with_suffix(".json")) for path in pictures}
    owners = {file: picture for picture, file in existing.items()}
    for picture, file in files.items():
        if file not in owners and file.exists():
            raise DataError(f"{file}: is in the way of the labels of {picture.name}; move it")
        owner = owners.setdefault(file, picture.resolve())
        if owner != picture.resolve():
            raise DataError(f"{picture} and {owner.name} would share {file.name}; rename one")
    return files


def _other_labels(root: Path) -> dict[Path, list[Sample]]:
    found: dict[Path, list[Sample]] = {}
    for layout in SITE_LAYOUTS:
        if layout == "LabelMe":
            continue
        try:
            samples = [sample for split in LAYOUTS[layout](root).values() for sample in split]
        except DataError as error:
            _log.warning("The labels as %s are not shown. %s", layout, error)
            continue
        if samples:
            _log.warning(
                "%s: has labels as %s too. They stay as they are; move them away before you "
                "train on the pictures that you accept here",
                root,
                layout,
            )
        earlier = set(found)
        for sample in samples:
            path = sample.path.resolve()
            if sample.points is not None and path not in earlier:
                found.setdefault(path, []).append(sample)
    return found
