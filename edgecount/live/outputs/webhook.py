"""POSTing events to a URL.

Any part of the URL may be the secret, even its host. So no message holds a library's words or the
receiver's, which may repeat it, and a redirect is never followed.
"""

import base64
import http.client
import math
import os
import socket
import ssl
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote, unquote_to_bytes, urlsplit

from edgecount import __version__
from edgecount.live.outputs.base import View
from edgecount.live.outputs.events import EventOutput
from edgecount.live.readings import Reading
from edgecount.live.site import WebhookSettings
from edgecount.runtime.errors import SiteError

_MOST_ANSWER_BYTES = 1 << 16
_TEMPORARY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
_SAFE_IN_URL = "%/:?@!$&'()*+,;=[]"


@dataclass(frozen=True)
class Patience:
    """All in seconds."""

    attempt: float = 10
    first_pause: float = 0.5
    longest_pause: float = 8
    event: float = 600
    """An event that is older is not tried again."""
    at_the_end: float = 10
    """For a receiver that fails once nothing more will come."""


class Webhook(EventOutput):
    """Sends its events one by one and in order. A failing receiver holds up only its own."""

    def __init__(
        self, number: int, settings: WebhookSettings, patience: Patience | None = None
    ) -> None:
        self.follow(number, settings)
        super().__init__()
        self._patience = patience or Patience()
        self._obstacle: str | None = None
        self._finished_at = math.inf
        self._is_abandoned = False
        self._hurry = threading.Event()
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": f"edgecount/{__version__}",
        }
        try:
            self._prepare(settings)
        except (ValueError, http.client.InvalidURL):
            raise SiteError(
                f"{self.name}: its `url` must be like https://host/path, with %23 for any #"
            ) from None

    def follow(self, number: int, settings: WebhookSettings) -> None:
        """Also after a reload. It is known only by its `number` in the site file, from 1."""
        self.name = f"webhook #{number}"
        self.kinds = settings.events

    @property
    def fault(self) -> str | None:
        obstacle = self._obstacle
        return f"{obstacle}; trying on" if obstacle else super().fault

    @property
    def is_behind(self) -> bool:
        """Not even a recording waits for a receiver that is away."""
        return super().is_behind and not self.fault

    def finish(self) -> None:
        self._finished_at = time.monotonic()
        self._hurry.set()
        super().finish()

    def abandon(self) -> None:
        self._is_abandoned = True
        super().abandon()

    def write(self, reading: Reading, view: View | None) -> None:
        body = reading.events[0].as_json().encode()
        too_old_at = reading.time - reading.clock_offset + self._patience.event
        # The receiver may have had it although its answer was lost.
        headers = self._headers | {"Idempotency-Key": str(uuid.uuid4())}
        pause = self._patience.first_pause
        started = time.monotonic()
        try:
            while why := self._attempt(body, headers):
                time_left = (
                    max(started, self._finished_at) + self._patience.at_the_end - time.monotonic()
                )
                if time_left <= 0 or self._is_abandoned:
                    self._lose_waiting(why)
                    raise OSError(why)
                if time.monotonic() >= too_old_at:
                    raise OSError(why)
                self._obstacle = why
                self._hurry.wait(min(pause, time_left))
                self._hurry.clear()
                pause = min(2 * pause, self._patience.longest_pause)
        finally:
            self._obstacle = None
            # A receiver closes an idle connection when it likes.
            if not self._queue:
                self._connection.close()

    def _prepare(self, settings: WebhookSettings) -> None:
        text = settings.url.strip()
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna").decode()
        if url.scheme not in ("http", "https") or not host or "#" in text or not text.isprintable():
            raise ValueError
        self._target = quote(f"{url.path or '/'}?{url.query}".removesuffix("?"), _SAFE_IN_URL)
        if url.username is not None:
            login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        timeout = self._patience.attempt
        if url.scheme == "http":
            self._connection = http.client.HTTPConnection(host, url.port or 80, timeout)
            return
        try:
            context = ssl.create_default_context(cafile=settings.ca_file)
        except OSError:
            raise SiteError(f"{self.name}: its `ca_file` cannot be read as certificates") from None
        self._connection = http.client.HTTPSConnection(
            host, url.port or 443, timeout=timeout, context=context
        )

    def _attempt(self, body: bytes, headers: dict[str, str]) -> str | None:
        """Returns why it should be tried again. Raises if that would not help."""
        try:
            status = self._post(body, headers)
        except Exception as error:
            self._connection.close()
            return _in_own_words(error)
        if 200 <= status < 300:
            return None
        self._connection.close()
        if status >= 500 or status in _TEMPORARY:
            return f"it answers with status {status}"
        if 300 <= status < 400:
            raise OSError("it redirects, which is not followed; give the final address as `url`")
        raise OSError(f"it refuses with status {status}; check its `url`")

    def _post(self, body: bytes, headers: dict[str, str]) -> int:
        connection = self._connection
        if connection.sock is None:
            connection.connect()
        # The socket's own timeout starts anew with every byte.
        limit = threading.Timer(self._patience.attempt, _cut, [connection.sock])
        limit.daemon = True
        started = time.monotonic()
        limit.start()
        try:
            connection.request("POST", self._target, body, headers)
            with connection.getresponse() as answer:
                with suppress(OSError, http.client.HTTPException):
                    answer.read(_MOST_ANSWER_BYTES)
                if not answer.isclosed():
                    connection.close()
                return answer.status
        except (OSError, http.client.HTTPException):
            if time.monotonic() - started >= self._patience.attempt:
                raise TimeoutError from None
            raise
        finally:
            limit.cancel()


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _in_own_words(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted; check its name and the clock, or give `ca_file`"
    if isinstance(error, ssl.SSLError):
        return "TLS fails"
    if isinstance(error, socket.gaierror):
        return "its host's name is not found"
    if isinstance(error, TimeoutError):
        return "it does not answer in time"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "it gives no HTTP answer"
