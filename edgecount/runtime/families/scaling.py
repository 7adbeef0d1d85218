"""What the families share that count a picture at its own size, unless told otherwise."""

import math
from typing import Annotated, TypeVar

import msgspec

from edgecount.runtime.errors import UsageError
from edgecount.runtime.families.base import Overrides, Pipeline, Settings

SCALE_RANGE = (0.1, 4.0)

_SITE_SCALES = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
# Past this many pixels, enlarging would make counting too slow to be the answer.
_LONGEST_ENLARGED = 2800
_Self = TypeVar("_Self", bound="ScaledPipeline")


class ScaledPipeline(Pipeline, frozen=True, kw_only=True):
    max_side: Annotated[int, msgspec.Meta(gt=0)] | None = 2048
    scale: Annotated[float, msgspec.Meta(gt=0, le=SCALE_RANGE[1])] = 1.0
    """On the picture's size once `max_side` has limited it."""

    def adjusted(self: _Self, overrides: Overrides) -> _Self:
        max_side, scale = overrides.max_side, overrides.scale
        super().adjusted(Overrides(threshold=overrides.threshold))
        if max_side is not None and max_side < 1:
            raise UsageError(f"the longest side must be at least 1 pixel, not {max_side}")
        return msgspec.structs.replace(
            self,
            max_side=int(max_side) if max_side else self.max_side,
            scale=self.scale if scale is None else checked_scale(scale, SCALE_RANGE),
        )

    def site_settings(self, longest_side: int) -> list[list[Settings]]:
        longest = min(longest_side, self.max_side or longest_side)
        scales = [s for s in _SITE_SCALES if s <= 1 or s * longest <= _LONGEST_ENLARGED]
        return [[{"scale": scale}] for scale in dict.fromkeys((self.scale, *scales))]

    def scaled_size(self, size: tuple[float, float]) -> tuple[int, int]:
        """(width, height) in pixels, after `max_side` and `scale`."""
        return times(size, self.scale * min((self.max_side or math.inf) / max(size), 1))


def checked_scale(scale: float, limits: tuple[float, float]) -> float:
    if not limits[0] <= scale <= limits[1]:
        raise UsageError("the scale must be from {} to {}, not {}".format(*limits, scale))
    return float(scale)


def times(size: tuple[float, float], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
