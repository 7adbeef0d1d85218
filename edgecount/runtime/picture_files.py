"""Opening a picture's file, and getting all its pixels out, upright and in 8 bits."""

import io
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from edgecount.runtime.errors import PictureError
from edgecount.runtime.hdr_tags import hdr_of
from edgecount.runtime.jpeg_files import decoded_jpeg

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow keeps the high byte of a 16-bit colour. Told the other byte order, it keeps the low one.
_LOW_BYTES = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA")
    for order, other in ("BL", "LB", "NB")
}
_PNG_START = b"\x89PNG\r\n\x1a\n"
# Hot pixels and glints, up to this share of the values, say nothing of a picture's bit depth.
_STRAY_SHARE = 0.001


@contextmanager
def open_image(
    source: str | os.PathLike[str] | BinaryIO, formats: Sequence[str] | None = None
) -> Iterator[Image.Image]:
    """`Image.open`, which also reads "HEIF" without registering it for the whole process."""
    with ExitStack() as opened:
        if isinstance(source, str | os.PathLike):
            source = opened.enter_context(Path(source).open("rb"))
        yield opened.enter_context(_identified(_rewound(source), formats))


def _rewound(file: BinaryIO) -> BinaryIO:
    try:
        file.seek(0)
    except (AttributeError, io.UnsupportedOperation):
        return io.BytesIO(file.read())
    return file


def _identified(file: BinaryIO, formats: Sequence[str] | None) -> Image.Image:
    start = file.read(12)
    file.seek(0)
    is_heif = start[4:8] == b"ftyp" and pillow_heif.get_file_mimetype(start).startswith("image/hei")
    if is_heif and (formats is None or "HEIF" in formats):
        # An AVIF may begin in the same way.
        with suppress(SyntaxError):
            return pillow_heif.HeifImageFile(file)
    if formats is None:
        return Image.open(file)
    Image.init()
    return Image.open(file, formats=[name for name in formats if name in Image.OPEN])


def orientation(image: Image.Image) -> int:
    """EXIF's number from 1 to 8. Metadata that cannot be read says nothing."""
    with suppress(Exception):
        if (found := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
            return int(found)
    return 1


def is_sideways(image: Image.Image) -> bool:
    """Whether its `size` is still to be turned. For a TIFF, Pillow may have done that."""
    tags = getattr(image, "tag_v2", {})
    stored_width = tags.get(ExifTags.Base.ImageWidth, image.width)
    return orientation(image) > 4 and image.width == stored_width


def without_notes(png: bytes) -> bytes | None:
    """Pillow refuses a PNG for one damaged or very long note. None if it is no PNG with notes."""
    kept, start = [_PNG_START], len(_PNG_START)
    while png.startswith(_PNG_START) and start < len(png):
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4], "big")]
        kind, is_whole = chunk[4:8], zlib.crc32(chunk[4:-4]).to_bytes(4, "big") == chunk[-4:]
        is_needed = not kind[:1].islower() or kind == b"tRNS"
        if is_needed or (kind in (b"eXIf", b"cICP") and is_whole):
            kept.append(chunk)
        start += len(chunk)
    return bare if len(kept) > 1 and (bare := b"".join(kept)) != png else None


def upright_rgb(image: Image.Image) -> Image.Image:
    """A new image, without the metadata."""
    hdr = hdr_of(image)
    image = _decoded(image)
    turn = _TURNS.get(orientation(image))
    image = image.copy() if turn is None else image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(np.asarray(image))
    if image.has_transparency_data:
        # What lies under transparent pixels is invisible to the user and must not be counted.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    if hdr:
        image = hdr.tone_mapped(image)
    # Or reading it again would turn it again.
    image.info = {}
    return image


def _decoded(image: Image.Image) -> Image.Image:
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return image
    if _has_deep_planes(image) and (
        image.info.get("compression") == "raw" or _fits(np.asarray(image), 4)
    ):
        raise PictureError("its 16-bit colours are in separate planes; save it interleaved")
    if image.tile and all(_raw_mode(tile) in _LOW_BYTES for tile in _tiles(image)):
        return _deep_colour(image)
    if isinstance(image, JpegImageFile) and image.tell() == 0:
        return decoded_jpeg(image)
    image.load()
    return image


def _has_deep_planes(image: Image.Image) -> bool:
    """Pillow scrambles such a TIFF unless it is compressed, and cannot give its low bytes."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, ())
    return tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(bits) > 1 and bits[0] > 8


def _deep_colour(image: ImageFile.ImageFile) -> Image.Image:
    # The caller's image stays unloaded, or a second reading would find only its high bytes.
    usual, low = (Image.open(io.BytesIO(_contents(image))) for _ in range(2))
    usual.seek(image.tell())
    low.seek(image.tell())
    usual.tile = _tiles(usual)
    high = np.asarray(usual)
    if not _fits(high[..., :3], 4):
        return usual
    low.tile = [_with_raw_mode(tile, _LOW_BYTES[_raw_mode(tile)]) for tile in _tiles(low)]
    values = high.astype(np.uint16) << 8 | np.asarray(low)
    deep = _to_eight_bits(values[..., :3])
    if usual.mode == "RGBA":
        deep.putalpha(_to_eight_bits(values[..., 3]))
    deep.info = usual.info
    return deep


def _tiles(image: ImageFile.ImageFile) -> list[Any]:
    """A 16-bit PPM's are as raw as a TIFF's, though Pillow has a slow reader for them."""
    return [
        tile._replace(codec_name="raw", args="RGB;16B")
        if (tile.codec_name, tile.args) == ("ppm", ("RGB", 65535))
        else tile
        for tile in image.tile
    ]


def _contents(image: ImageFile.ImageFile) -> bytes:
    assert image.fp is not None
    image.fp.seek(0)
    return image.fp.read()


def _raw_mode(tile: Any) -> Any:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _with_raw_mode(tile: Any, mode: str) -> Any:
    return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)


def _to_eight_bits(values: NDArray[Any]) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= 1 << 16:
        raise PictureError("32-bit pixels have no agreed range; save the picture with 8 or 16 bits")
    # Industrial cameras store 10 or 12 bits in 16, which as such would be all but black.
    bits = next(bits for bits in (8, 10, 12, 16) if _fits(values, bits))
    return Image.fromarray(np.minimum(values >> (bits - 8), 255).astype(np.uint8))


def _fits(values: NDArray[Any], bits: int) -> bool:
    return bool(np.count_nonzero(values > (1 << bits) - 1) <= _STRAY_SHARE * values.size)
