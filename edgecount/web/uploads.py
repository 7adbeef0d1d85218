"""Receiving a request's body in memory, and refusing it in a way that its sender gets to read."""

import json
from http import HTTPStatus
from typing import Any

from waitress.parser import HTTPRequestParser
from waitress.utilities import Error

# Closing on a client that still sends would reset the connection and lose the answer. So this many
# times the limit is read and thrown away.
DRAINED_FACTOR = 8


class Refusal(Error):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        super().__init__(why)
        self.code, self.reason = status.value, status.phrase

    def to_response(self, ident: Any = None) -> Any:
        headers = [("Content-Type", "application/json")] + [("Retry-After", "1")] * (
            self.code == 503
        )
        return f"{self.code} {self.reason}", headers, json.dumps({"error": self.body}).encode()


class _Nowhere:
    def __init__(self) -> None:
        self._bytes = 0

    def __len__(self) -> int:
        return self._bytes

    def append(self, data: bytes) -> None:
        self._bytes += len(data)

    def close(self) -> None:
        pass


class Upload(HTTPRequestParser):
    refusal: Refusal | None = None
    body_rcv: Any
    error: Any

    @property
    def held_bytes(self) -> int:
        return 0 if self.refusal else self.body_bytes_received

    def refuse(self, status: HTTPStatus, why: str) -> None:
        self.refusal = Refusal(status, why)
        held, self.body_rcv.buf = self.body_rcv.buf, _Nowhere()
        held.close()

    def received(self, data: bytes) -> int:
        consumed, most = super().received(data), self.adj.max_request_body_size // DRAINED_FACTOR
        if not self.refusal and max(self.content_length, self.body_bytes_received) > most:
            self.refuse(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is past the limit of {most:,} bytes"
            )
        if self.refusal and (self.completed or self.expect_continue):
            self.error, self.completed, self.expect_continue = self.refusal, True, False
        return consumed
