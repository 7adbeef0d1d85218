"""What `label` keeps beside a picture that is no truth: a draft, or that it is left out."""

import logging
from pathlib import Path

from edgecount.labels.samples import Splits
from edgecount.runtime.files import is_there

_log = logging.getLogger(__name__)


# No layout has files with these endings, so no reader takes them for labels.
def draft_file(picture: Path) -> Path:
    return picture.with_name(picture.name + ".draft")


def left_out_file(picture: Path) -> Path:
    return picture.with_name(picture.name + ".left-out")


def without_left_out(splits: Splits) -> Splits:
    """Labels in any layout may still name such a picture. Warns of corrections that wait, too."""
    pictures = {sample.path for samples in splits.values() for sample in samples}
    left_out = {path for path in pictures if is_there(left_out_file(path))}
    corrected = {path for path in pictures - left_out if is_there(draft_file(path))}
    if left_out:
        _log.warning("%s: left out in `edgecount label`, so not used", _listed(left_out))
    if corrected:
        _log.warning(
            "%s: corrected in `edgecount label` but not accepted, so the earlier labels are used",
            _listed(corrected),
        )
    kept = {
        name: [sample for sample in samples if sample.path not in left_out]
        for name, samples in splits.items()
    }
    return {name: samples for name, samples in kept.items() if samples}


def _listed(pictures: set[Path]) -> str:
    more = f" and {len(pictures) - 1} more" if len(pictures) > 1 else ""
    return f"{min(pictures)}{more}"
