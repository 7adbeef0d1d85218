"""Opening a changed site on a thread of its own, which can take minutes, while the old counts."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from edgecount.live.open_site import OpenSite
from edgecount.live.site import Site
from edgecount.runtime.progress import Progress


class Reloader:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._requested: Callable[[], Site] | None = None
        self._opening: Future[OpenSite] | None = None

    @property
    def is_busy(self) -> bool:
        return self._opening is not None

    def request(self, read: Callable[[], Site]) -> None:
        """For a signal handler. A request during a reload is met after it."""
        self._requested = read

    def poll(self, present: OpenSite) -> OpenSite | None:
        """Begins what was requested. Once that is over, gives the site or raises its fault."""
        if self._opening is None and self._requested:
            read = self._requested
            self._requested = None
            self._opening = Future()
            arguments = (read, present, self._opening)
            threading.Thread(target=self._open, args=arguments, name="reload", daemon=True).start()
        elif self._opening and self._opening.done():
            opened = self._opening
            self._opening = None
            return opened.result()
        return None

    def _open(self, read: Callable[[], Site], present: OpenSite, opened: Future[OpenSite]) -> None:
        try:
            opened.set_result(OpenSite(read(), self._progress, present))
        except Exception as error:  # Whatever is wrong with the new site, the old one counts on.
            opened.set_exception(error)
