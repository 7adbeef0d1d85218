"""Finding pictures and reading them as upright 8-bit RGB."""

import io
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from edgecount.runtime import picture_files
from edgecount.runtime.errors import PictureError, UndecodableError, first_line

Picture = (
    str
    | os.PathLike[str]
    | bytes
    | bytearray
    | memoryview
    | BinaryIO
    | Image.Image
    | NDArray[np.uint8]
)


@dataclass(frozen=True)
class Prescaled:
    """A picture that its source has scaled before converting it, which costs next to nothing."""

    pixels: NDArray[np.uint8] | Image.Image
    size: tuple[int, int]
    """The original's (width, height)."""
    make_original: Callable[[], NDArray[np.uint8]]


Pixels = Image.Image | NDArray[np.uint8] | Prescaled
"""An upright RGB picture in any form. Converting takes milliseconds, so it is put off."""

MAX_PIXELS = 150_000_000
PICTURE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Where network drives, archivers and recycle bins keep small or old copies.
_NOT_PICTURES = frozenset(
    {"@eadir", "@__thumb", "__macosx", "#recycle", "$recycle.bin", "thumbs", "thumbnails"}
)

_VIDEO_SUFFIXES = frozenset(
    {".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"}
    | {".mpg", ".mts", ".ts", ".webm", ".wmv"}
)
_FOR_VIDEOS = "'edgecount watch' counts in videos"
_ACCEPTED = (
    "a picture is a path, a file's bytes, a file open for reading bytes, a Pillow image, or a "
    "uint8 array of shape (height, width) or (height, width, 3 or 4)"
)
_LONGEST_PATH, _LONGEST_REASON = 1000, 200
# As a share of the size that is wanted. Half of 4K's 3,840 pixels will do for 2,048.
_ENOUGH = 0.93
# For larger ones, Pillow rounds otherwise.
_LARGEST_SQUARE = 5
_Read = TypeVar("_Read")


def ignore_pillows_warnings() -> None:
    """It warns below our own limit of pixels, and about metadata that we do not use.

    This holds for the whole process, so only a command may ask for it. A filter around each
    reading would not be safe on several threads.
    """
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


def find_pictures(folder: Path, or_videos: bool = False) -> list[Path]:
    """List the pictures in and below a folder by name, without hidden ones and thumbnails."""
    return sorted(
        path
        for path in folder.rglob("*")
        if (path.suffix.lower() in PICTURE_SUFFIXES or (or_videos and is_video(path)))
        and not any(map(_is_hidden, path.relative_to(folder).parts))
        and not path.is_dir()
    )


def time_order(path: Path) -> str:
    """A key that sorts frames by their names, with 9 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _NOT_PICTURES


def require_pictures(folder: Path, or_videos: bool = False) -> list[Path]:
    if pictures := find_pictures(folder, or_videos):
        return pictures
    if any(map(is_video, folder.glob("*"))):
        raise PictureError(f"{folder}: holds no pictures; {_FOR_VIDEOS}")
    raise PictureError(f"{folder}: {'holds no pictures' if folder.is_dir() else 'no such folder'}")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEO_SUFFIXES


def is_picture(value: object) -> bool:
    """Whether it is of a type that stands for one picture. A stack of arrays is not."""
    if isinstance(value, np.ndarray):
        return value.ndim < 3 or (value.ndim == 3 and value.shape[2] <= 4)
    kinds = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)
    return isinstance(value, kinds) or hasattr(value, "read")


def read_picture(picture: Picture, *, bgr: bool = False) -> Image.Image:
    """As upright RGB. `bgr` says that an array's channels are in OpenCV's order."""
    return as_image(read_pixels(picture, bgr=bgr))


def as_image(pixels: Pixels) -> Image.Image:
    if isinstance(pixels, Prescaled):
        pixels = pixels.make_original()
    if not isinstance(pixels, np.ndarray):
        return pixels
    if _is_stored_as_bgr(pixels):
        stored = np.ascontiguousarray(pixels[..., ::-1])
        return Image.frombytes("RGB", size_of(pixels), stored, "raw", "BGR")
    return Image.fromarray(pixels)


def _is_stored_as_bgr(pixels: NDArray[np.uint8]) -> bool:
    """NumPy takes many times as long over such a view as over the array behind it."""
    return pixels.strides[-1] < 0 and pixels.shape[2:] == (3,)


def scaled_pixels(pixels: Pixels, size: tuple[int, int]) -> NDArray[np.uint8]:
    """(height, width, 3) for a `size` of (width, height), by bilinear interpolation."""
    if isinstance(pixels, Prescaled):
        is_enough = size_of(pixels.pixels)[0] >= _ENOUGH * size[0]
        pixels = pixels.pixels if is_enough else pixels.make_original()
    if isinstance(pixels, np.ndarray):
        pixels = _reduced_towards(size, pixels)
        if size_of(pixels) == size and not _is_stored_as_bgr(pixels):
            return pixels
    image = as_image(pixels)
    if image.size != size:
        image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1)
    return np.asarray(image)


def _reduced_towards(size: tuple[int, int], pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The means of squares, if whole ones fit. Pillow would give the very same, after a copy."""
    width, height = size_of(pixels)
    side = width // size[0]
    if not 1 < side == height // size[1] <= _LARGEST_SQUARE or width % side or height % side:
        return pixels
    order = -1 if _is_stored_as_bgr(pixels) else 1
    stored = pixels[..., ::order]
    rows = np.add(stored[::side], stored[1::side], dtype=np.uint16)
    for row in range(2, side):
        rows += stored[row::side]
    reduced = np.empty((height // side, width // side, 3), np.uint8)
    # NumPy is slow along an axis as short as the channels'.
    for channel, plane in enumerate(rows.transpose(2, 0, 1)[::order]):
        sums = plane[:, ::side] + side**2 // 2
        for column in range(1, side):
            sums += plane[:, column::side]
        # Pillow divides by a multiplication, which rounds in its own way.
        reduced[..., channel] = np.multiply(sums, 2**24 // side**2, dtype=np.uint32) >> 24
    return reduced


def size_of(pixels: Pixels) -> tuple[int, int]:
    """(width, height)."""
    return (pixels.shape[1], pixels.shape[0]) if isinstance(pixels, np.ndarray) else pixels.size


def read_pixels(picture: Picture, *, bgr: bool = False, longest_side: int | None = None) -> Pixels:
    """`read_picture`, except that an array of three channels stays one.

    If a `longest_side` in pixels is all that is needed, a large JPEG is decoded at a smaller size.
    """
    if isinstance(picture, np.ndarray):
        return _from_array(picture, bgr)
    # That would change the caller's own image.
    if longest_side is None or isinstance(picture, Image.Image):
        return _read(picture, _upright_rgb)
    return _read(picture, partial(_reduced_if_jpeg, longest_side))


def _reduced_if_jpeg(longest_side: int, image: Image.Image) -> Pixels:
    factor = _ENOUGH * longest_side / max(image.size)
    if not (isinstance(image, JpegImageFile) and image.fp and factor <= 0.5):
        return _upright_rgb(image)
    _check_size(image.size)
    size = _upright_size(image)
    # The file may be closed or gone by the time that the picture is drawn.
    image.fp.seek(0)
    contents = image.fp.read()
    image.draft(None, (math.ceil(factor * image.width), math.ceil(factor * image.height)))
    return Prescaled(_upright_rgb(image), size, lambda: np.asarray(read_picture(contents)))


def _from_array(array: NDArray[Any], bgr: bool) -> Pixels:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise PictureError(f"found {array.dtype!s:.40} of shape {array.shape}, but {_ACCEPTED}")
    if array.ndim == 2 and 1 in array.shape:
        # That is how OpenCV holds an encoded file.
        raise PictureError(f"found an array of shape {array.shape}; give a file's data as bytes")
    _check_size(size := size_of(array))
    order = "L" if array.shape[2:] < (3,) else "BGR" if bgr else "RGB"
    if array.shape[2:] == (4,):
        # Where nothing at all is opaque, the fourth channel is only padding.
        order += "A" if array[..., 3].any() else "X"
    if order in ("RGB", "BGR"):
        return array[..., ::-1] if bgr else array
    mode = "L" if order == "L" else "RGBA" if "A" in order else "RGB"
    return _upright_rgb(Image.frombytes(mode, size, np.ascontiguousarray(array), "raw", order))


def upright_size(path: Path) -> tuple[int, int]:
    """(width, height) as `read_picture` would give it, without decoding the pixels."""
    return _read(path, _upright_size)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    return image.size[::-1] if picture_files.is_sideways(image) else image.size


def stored_size(contents: bytes, formats: Sequence[str]) -> tuple[int, int]:
    """(width, height) from a picture file's header, if it has one of these formats."""
    return _read(contents, lambda image: image.size, formats)


def _read(
    picture: Any, read: Callable[[Image.Image], _Read], formats: Sequence[str] | None = None
) -> _Read:
    try:
        with _opened(picture, formats) as image:
            return read(image)
    except UndecodableError:
        with suppress(OSError, ValueError):
            if bare := picture_files.without_notes(_png_bytes(picture)):
                with _opened(bare, formats) as image:
                    return read(image)
        raise


def _png_bytes(picture: Any) -> bytes:
    """Nothing for what is no PNG, which may be a video of gigabytes."""
    if isinstance(picture, str | os.PathLike):
        if not Path(picture).is_file():
            return b""
        with Path(picture).open("rb") as file:
            return _png_bytes(file)
    if isinstance(picture, Image.Image) or not hasattr(picture, "seek"):
        return bytes(picture) if isinstance(picture, bytes | bytearray | memoryview) else b""
    picture.seek(0)
    return start + picture.read() if (start := picture.read(4)) == b"\x89PNG" else b""


@contextmanager
def _opened(picture: Any, formats: Sequence[str] | None) -> Iterator[Image.Image]:
    """An error names a path, and never quotes the contents."""
    is_path = isinstance(picture, str | os.PathLike)
    if is_path and len(str(picture)) > _LONGEST_PATH:
        raise PictureError(f"found a text that is too long for a path, but {_ACCEPTED}")
    if not is_picture(picture) or isinstance(picture, io.TextIOBase):
        raise PictureError(f"found {type(picture).__name__}, but {_ACCEPTED}")
    name = f"{picture}: " if is_path else "the picture: "
    try:
        if isinstance(picture, Image.Image):
            yield picture
        else:
            is_bytes = isinstance(picture, bytes | bytearray | memoryview)
            source = io.BytesIO(picture) if is_bytes else picture
            with picture_files.open_image(source, formats) as image:
                yield image
    except Image.DecompressionBombError:
        raise PictureError(f"{name}has more than the limit of {MAX_PIXELS:,} pixels") from None
    except PictureError as error:
        raise PictureError(f"{name}{error}") from None
    except MemoryError:
        raise
    except Exception as error:  # What a decoder raises depends on where the damage is.
        if is_path and is_video(Path(picture)):
            raise PictureError(f"{name}not a picture; {_FOR_VIDEOS}") from None
        if isinstance(error, UnidentifiedImageError):
            raise UndecodableError(f"{name}not a picture in a format that can be read") from None
        raise UndecodableError(name + first_line(error)[:_LONGEST_REASON]) from error


def _check_size(size: tuple[int, int]) -> None:
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise PictureError(
            f"{size[0]}x{size[1]} pixels is outside the limit of 1 to {MAX_PIXELS:,}"
        )


def _upright_rgb(image: Image.Image) -> Image.Image:
    _check_size(image.size)
    return picture_files.upright_rgb(image)
