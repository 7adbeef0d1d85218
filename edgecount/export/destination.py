"""Whether a folder may be replaced by a new bundle."""

from pathlib import Path

from edgecount.runtime.bundle import MANIFEST, REFERENCE
from edgecount.runtime.errors import BundleError
from edgecount.runtime.manifest import FLOAT_PRECISIONS, PRECISIONS

_ALWAYS_WRITTEN = (MANIFEST, REFERENCE, *(f"model.{name}.onnx" for name in FLOAT_PRECISIONS))
_ALSO_OURS = (
    *(f"model.{name}.{target}.*.onnx" for name in PRECISIONS for target in ("cpu", "gpu")),
    *("reference.*.safetensors", "*.engine", "*.rejected", "*.timing", "*.winner", "*.lock"),
    *("*.checked", "*.compiled", ".*.partial", ".DS_Store"),
)


def check_replaceable(output: Path) -> None:
    """Only an empty folder or a bundle may be replaced, and only if nothing else is in it."""
    if not output.exists():
        return
    if not output.is_dir():
        raise BundleError(f"{output}: is a file; a bundle is a folder")
    entries = sorted(output.iterdir())
    # Two files, so that a damaged bundle counts as one, but a stranger's manifest.json does not.
    is_bundle = sum(entry.name in _ALWAYS_WRITTEN for entry in entries) >= 2
    ours = (*_ALWAYS_WRITTEN, *_ALSO_OURS) if is_bundle else (".DS_Store",)
    for entry in entries:
        if entry.is_dir() or not any(map(entry.match, ours)):
            raise BundleError(
                f"{output}: holds '{entry.name}', which is no part of a bundle; use a new folder"
            )
    if output.resolve() == Path.cwd():
        raise BundleError(f"{output}: is the current folder, which cannot be replaced")
