"""Answers in JSON, and downloads."""

import json
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any

import anyio
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send


def json_response(content: Any, status: int = HTTPStatus.OK) -> Response:
    """In ASCII, since a name from a file system need not be valid Unicode."""
    text = json.dumps(content, separators=(",", ":")) + "\n"
    return Response(text, status, media_type="application/json")


def refusal(status: int, why: str) -> Response:
    response = json_response({"error": why}, status)
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "1"
    return response


class Download(StreamingResponse):
    """Worker threads make its parts as the client reads. However it ends, `close` is called."""

    def __init__(
        self, parts: Iterator[str], name: str, media_type: str, close: Callable[[], None]
    ) -> None:
        headers = {"Content-Disposition": f"attachment; filename={name}"}
        super().__init__(parts, headers=headers, media_type=media_type)
        self._close = close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._close)
