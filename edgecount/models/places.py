"""Where this workstation's checkpoints lie. A bundle is handed on, so it holds only the name."""

from contextlib import suppress
from pathlib import Path

from edgecount.runtime.bundle import short_digest, user_cache

_FOLDER = "checkpoints"


def remember(checkpoint: Path) -> None:
    """As a link in the user's cache. Where that fails, commands later ask for `--model`."""
    cache = user_cache()
    if cache is None or not checkpoint.is_file():
        return
    target = checkpoint.absolute()
    with suppress(OSError):
        (cache / _FOLDER).mkdir(parents=True, exist_ok=True)
        for link in (cache / _FOLDER).iterdir():
            if not link.exists():
                link.unlink(missing_ok=True)
        (cache / _FOLDER / short_digest(ascii(str(target)))).symlink_to(target)


def remembered(name: str) -> list[Path]:
    """The checkpoints of this file name that have been exported here."""
    cache = user_cache()
    with suppress(OSError):
        targets = [link.readlink() for link in (cache / _FOLDER).iterdir()] if cache else []
        return [target for target in targets if target.name == name]
    return []
