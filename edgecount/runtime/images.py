"""Finding pictures and reading them as upright 8-bit RGB."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgecount.runtime.errors import PictureError, first_line

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]

MAX_PIXELS = 150_000_000
PICTURE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"}
    | {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)


def find_pictures(folder: Path) -> list[Path]:
    """List the pictures in and below a folder by name, without hidden files and folders."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PICTURE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def require_pictures(folder: Path) -> list[Path]:
    if pictures := find_pictures(folder):
        return pictures
    raise PictureError(f"{folder}: {'holds no pictures' if folder.is_dir() else 'no such folder'}")


def read_picture(picture: Picture) -> Image.Image:
    """Turn a path, a Pillow image or a uint8 RGB array (height, width, 3) into upright RGB."""
    if isinstance(picture, np.ndarray):
        if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
            raise PictureError(
                "expected a uint8 RGB array of shape (height, width, 3), "
                f"found {picture.dtype} of shape {picture.shape}"
            )
        return Image.fromarray(picture)
    if isinstance(picture, Image.Image):
        return _upright_rgb(picture)
    with _opened(picture) as image:
        return _upright_rgb(image)


def upright_size(path: Path) -> tuple[int, int]:
    """(width, height) as `read_picture` would give it, without decoding the pixels."""
    with _opened(path) as image:
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if sideways else image.size


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            # Pillow warns below our own limit, and about metadata that we do not use.
            warnings.simplefilter("ignore")
            with Image.open(path) as image:
                yield image
    except UnidentifiedImageError:
        raise PictureError(f"{path}: not a picture in a format that can be read") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise PictureError(f"{path}: {first_line(error)}") from error


def _upright_rgb(image: Image.Image) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise PictureError(
            f"{image.width}x{image.height} pixels is outside the limit of 1 to {MAX_PIXELS:,}"
        )
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(np.asarray(image))
    if image.has_transparency_data:
        # What lies under transparent pixels is invisible to the user and must not be counted.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(grey: NDArray[Any]) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    peak = grey.max()
    if grey.dtype.kind == "f" or grey.min() < 0 or peak >= 1 << 16:
        raise PictureError("32-bit pixels have no agreed range; save the picture with 8 or 16 bits")
    # Industrial cameras store 10 or 12 bits in 16, which as such would be all but black.
    bits = next(bits for bits in (8, 10, 12, 16) if peak < 1 << bits)
    return Image.fromarray((grey >> (bits - 8)).astype(np.uint8))
