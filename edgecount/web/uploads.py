"""Receiving requests' bodies in a bounded memory, and refusing them so that the sender hears it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import Response

from edgecount.web.responses import refusal

# All bodies together may hold this many times the limit of one.
_BODIES_HELD = 8
# Closing on a client that still sends would reset the connection and lose the answer. So this many
# times the limit is read and thrown away.
_DRAINED_FACTOR = 8


class Upload:
    def __init__(self) -> None:
        self.refusal: Response | None = None
        self.is_whole = False
        self._buffer = io.BytesIO()

    @property
    def body(self) -> bytes:
        return self._buffer.getvalue()

    @property
    def held_bytes(self) -> int:
        return self._buffer.tell()

    def add(self, chunk: bytes) -> None:
        if self.refusal is None:
            self._buffer.write(chunk)

    def refuse(self, status: HTTPStatus, why: str) -> None:
        self.refusal = refusal(status, why)
        self._buffer = io.BytesIO()


class Uploads:
    """All of one server's, oldest first. Only the event loop uses it."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: list[Upload] = []

    @contextmanager
    def holding(self) -> Iterator[Upload]:
        """A body takes memory until it is answered."""
        upload = Upload()
        self._held.append(upload)
        try:
            yield upload
        finally:
            self._held.remove(upload)

    async def receive(self, upload: Upload, request: Request) -> None:
        """Ends with a whole body, or with a refusal."""
        most_drained = _DRAINED_FACTOR * self._most_bytes
        announced = int(request.headers.get("Content-Length", 0))
        self._check_size(upload, announced)
        waits_for_leave = request.headers.get("Expect", "").lower() == "100-continue"
        if upload.refusal and (waits_for_leave or announced > most_drained):
            return
        received = 0
        async for chunk in request.stream():
            received += len(chunk)
            self._check_size(upload, received)
            if received > most_drained:
                return
            upload.add(chunk)
            self._make_room()
        upload.is_whole = True

    def _check_size(self, upload: Upload, size: int) -> None:
        if size > self._most_bytes:
            why = f"the body is past the limit of {self._most_bytes:,} bytes"
            upload.refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, why)

    def _make_room(self) -> None:
        """The upload that has been under way for longest gives up its memory."""
        excess = sum(upload.held_bytes for upload in self._held) - _BODIES_HELD * self._most_bytes
        for upload in self._held:
            if excess <= 0:
                return
            if upload.held_bytes and not upload.is_whole:
                excess -= upload.held_bytes
                upload.refuse(HTTPStatus.SERVICE_UNAVAILABLE, "too many uploads at once; try again")
