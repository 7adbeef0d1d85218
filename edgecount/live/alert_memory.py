"""Which alerts of a live camera are on, so that one which ends during a restart is told of."""

import logging
import os
from pathlib import Path

from edgecount.cameras.camera import Camera
from edgecount.runtime.bundle import short_digest, user_cache
from edgecount.runtime.errors import first_line

_log = logging.getLogger(__name__)


class AlertMemory:
    """Each is an empty file in the user's cache, since a site may have no files of its own."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._folder = user_cache()

    def holds(self, class_name: str, alert: str) -> bool:
        file = self._file(class_name, alert)
        # Unlike pathlib, os.path does not raise for a folder that cannot be read.
        return file is not None and os.path.exists(file)  # noqa: PTH110

    def note(self, class_name: str, alert: str, is_on: bool) -> None:
        if (file := self._file(class_name, alert)) is None:
            return
        try:
            if is_on:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
            else:
                file.unlink(missing_ok=True)
        except OSError as error:
            _log.warning("an alert's state will not outlast a restart: %s", first_line(error))
            self._folder = None

    def _file(self, class_name: str, alert: str) -> Path | None:
        camera = self._camera
        # What a recording gives must not depend on what was played before.
        if not (self._folder and camera.is_live):
            return None
        name = short_digest(ascii((camera.name, camera.shown_source, class_name, alert)))
        return self._folder / f"{name}.alert"
