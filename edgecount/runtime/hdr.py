"""From HDR, as BT.2100 defines it, to the ordinary pictures that models have learnt from."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# The codes of H.273, which videos and pictures share.
PQ, HLG = 16, 18
_BT709, _DISPLAY_P3 = 1, 12

# BT.2408 puts a white surface at 203 nits, also on the HLG display of 1,000.
_WHITE_NITS, _HLG_PEAK_NITS, _PQ_PEAK_NITS = 203, 1000, 10_000
_HLG_SYSTEM_GAMMA, _DISPLAY_GAMMA = 1.2, 2.4
# Light above this share of white is compressed. Clipping would erase people in a patch of sun.
_KNEE = 0.75
# To BT.709's primaries. Each row has the weights of red, green and blue, and an offset.
_FROM_BT2020 = (
    *(1.6605, -0.5876, -0.0729, 0),
    *(-0.1246, 1.1329, -0.0083, 0),
    *(-0.0182, -0.1006, 1.1188, 0),
)
_FROM_P3 = (
    *(1.2249, -0.2249, 0, 0),
    *(-0.0421, 1.0421, 0, 0),
    *(-0.0196, -0.0786, 1.0982, 0),
)

_Values = NDArray[np.float64]


@dataclass(frozen=True)
class Hdr:
    """How a picture's values stand for light."""

    transfer: int
    primaries: int

    @classmethod
    def of(cls, transfer: int, primaries: int) -> "Hdr | None":
        """None for an ordinary picture's codes."""
        return cls(transfer, primaries) if transfer in (PQ, HLG) else None

    @property
    def levels(self) -> NDArray[np.uint8]:
        """What each of a channel's 256 levels becomes."""
        return _levels(self.transfer)

    def tone_mapped(self, image: Image.Image) -> Image.Image:
        """Both pictures are RGB.

        The primaries are converted after the gamma curve. That leaves the purest colours a little
        pale, and is several times as quick as working on linear light.
        """
        image = image.point(np.tile(self.levels, 3).tolist())
        if self.primaries == _BT709:
            return image
        return image.convert("RGB", _FROM_P3 if self.primaries == _DISPLAY_P3 else _FROM_BT2020)


@cache
def _levels(transfer: int) -> NDArray[np.uint8]:
    signal = np.linspace(0, 1, 256)
    light = (_pq_nits(signal) if transfer == PQ else _hlg_nits(signal)) / _WHITE_NITS
    excess = np.maximum(light - _KNEE, 0)
    light = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.asarray(np.round(255 * light ** (1 / _DISPLAY_GAMMA)), np.uint8)


def _pq_nits(signal: _Values) -> _Values:
    m1, m2 = 2610 / 16384, 2523 / 32
    c1, c2, c3 = 3424 / 4096, 2413 / 128, 2392 / 128
    power = signal ** (1 / m2)
    return np.asarray(_PQ_PEAK_NITS * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1))


def _hlg_nits(signal: _Values) -> _Values:
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return np.asarray(_HLG_PEAK_NITS * scene**_HLG_SYSTEM_GAMMA)
