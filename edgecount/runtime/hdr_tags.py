"""Whether a picture's file says that it is HDR. Pillow passes that on for neither PNG nor AVIF."""

from collections.abc import Iterator

from PIL import Image

from edgecount.runtime.hdr import Hdr

# Both formats have the tag ahead of the pixels.
_HEAD_BYTES = 1 << 18
_PNG_SIGNATURE_BYTES = 8
_VERSION_AND_FLAGS_BYTES = 4


def hdr_of(image: Image.Image) -> Hdr | None:
    """A PNG or an AVIF must not have been loaded yet, since that closes its file."""
    if profile := image.info.get("nclx_profile"):
        return Hdr.of(profile["transfer_characteristics"], profile["color_primaries"])
    read = {"PNG": _of_png, "AVIF": _of_avif}.get(image.format or "")
    file = getattr(image, "fp", None)
    if read is None or file is None:
        return None
    file.seek(0)
    return read(file.read(_HEAD_BYTES))


def _of_png(head: bytes) -> Hdr | None:
    start = _PNG_SIGNATURE_BYTES
    while (kind := head[start + 4 : start + 8]) not in (b"IDAT", b""):
        if kind == b"cICP":
            return Hdr.of(_number(head, start + 9, 1), _number(head, start + 8, 1))
        start += 12 + _number(head, start, 4)
    return None


def _of_avif(head: bytes) -> Hdr | None:
    """Only the primary item counts: an ordinary picture may come with an HDR gain map."""
    meta = dict(_boxes(dict(_boxes(head)).get(b"meta", b"")[_VERSION_AND_FLAGS_BYTES:]))
    pitm = meta.get(b"pitm", b"")
    primary = int.from_bytes(pitm[_VERSION_AND_FLAGS_BYTES:], "big")
    iprp = dict(_boxes(meta.get(b"iprp", b"")))
    own = _property_numbers(iprp.get(b"ipma", b""), primary)
    for number, (kind, body) in enumerate(_boxes(iprp.get(b"ipco", b"")), 1):
        if number in own and kind == b"colr" and body.startswith(b"nclx"):
            return Hdr.of(_number(body, 6, 2), _number(body, 4, 2))
    return None


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The kind and the contents of each."""
    start = 0
    while (size := _number(data, start, 4)) >= 8:
        yield data[start + 4 : start + 8], data[start + 8 : start + size]
        start += size


def _property_numbers(ipma: bytes, item: int) -> list[int]:
    """From 1. The top bit of each says whether a reader needs that property."""
    id_bytes = 4 if _number(ipma, 0, 1) else 2
    number_bytes = 2 if _number(ipma, 3, 1) & 1 else 1
    start = _VERSION_AND_FLAGS_BYTES + 4
    while start < len(ipma):
        first = start + id_bytes + 1
        end = first + number_bytes * _number(ipma, first - 1, 1)
        if _number(ipma, start, id_bytes) == item:
            top_bit = 1 << (8 * number_bytes - 1)
            places = range(first, end, number_bytes)
            return [_number(ipma, place, number_bytes) & ~top_bit for place in places]
        start = end
    return []


def _number(data: bytes, start: int, length: int) -> int:
    return int.from_bytes(data[start : start + length], "big")
