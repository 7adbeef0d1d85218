"""Running an ASGI app on uvicorn, in a thread of its own.

The event loop reads and writes, and waits for no client. An app gets only whole requests, with the
body in `request.state.body`. If the client leaves, the app is cancelled, and threads can tell from
`request.state.has_left()`. Endpoints that are plain functions run on worker threads; one that is
`async` must not block.
"""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, cast

import anyio
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgecount.web.connections import ACCEPTED_AT_ONCE, KEEP_ALIVE_S, Connections, Phase
from edgecount.web.uploads import Upload, Uploads

WORKER_THREADS = 4

_BACKLOG = 1024
_MOST_HEADER_BYTES = 1 << 16
_TICK_S = 0.1
# At the end, an upload that is under way gets this long to arrive.
_LAST_UPLOADS_S = 5.0
_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; form-action 'self'; frame-ancestors 'self'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Capacity:
    body_bytes: int = 1 << 16
    """Of one request. All together may hold eight times as much, and none goes to the disk."""
    finish_s: float = 0.0
    """At the end, accepted requests are answered for up to this long."""
    takes_eof_for_departure: bool = False
    """A client that leaves looks like one that only shuts its sending side."""


PAGE_ONLY = Capacity()


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    # Connections inherit it. Without it, an answer's body waits 40 ms for its head's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def answering(
    app: ASGIApp,
    listener: socket.socket,
    capacity: Capacity = PAGE_ONLY,
    clock: Callable[[], float] = time.monotonic,
    embed_in: Sequence[str] = (),
) -> Iterator[None]:
    """At the end `listener` is closed, so that a reload can have its port at once.

    `embed_in` is as in `WebSettings`.
    """
    headers = _HEADERS | {"Content-Security-Policy": " ".join([_POLICY, *embed_in])}
    server = _Server(app, listener, capacity, clock, headers)
    thread = threading.Thread(target=asyncio.run, args=(server.run(),), name="web", daemon=True)
    thread.start()
    try:
        server.started.result()
        yield
    finally:
        server.stop()
        # The thread outlasts its sockets if a worker hangs.
        thread.join(_TICK_S)


class _Server:
    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        capacity: Capacity,
        clock: Callable[[], float],
        headers: dict[str, str],
    ) -> None:
        self.started: Future[None] = Future()
        self._closed = threading.Event()
        self._app = app
        self._listener = listener
        self._finish_s = capacity.finish_s
        self._clock = clock
        self._uploads = Uploads(capacity.body_bytes)
        self._connections = Connections(capacity.takes_eof_for_departure, clock)
        config = uvicorn.Config(
            self._handle,
            interface="asgi3",
            http=cast(Any, self._connections.protocol),
            ws="none",
            lifespan="off",
            workers=1,
            backlog=ACCEPTED_AT_ONCE,
            timeout_keep_alive=KEEP_ALIVE_S,
            h11_max_incomplete_event_size=_MOST_HEADER_BYTES,
            headers=list(headers.items()),
            server_header=False,
            proxy_headers=False,
            # Its warnings are about clients' mistakes, with which they could fill the log.
            log_level="error",
            log_config=None,
            access_log=False,
        )
        self._uvicorn = uvicorn.Server(config)

    def stop(self) -> None:
        self._uvicorn.should_exit = True
        self._closed.wait()

    async def run(self) -> None:
        try:
            anyio.to_thread.current_default_thread_limiter().total_tokens = WORKER_THREADS
            serving = asyncio.create_task(self._uvicorn.serve([self._listener]))
            while not (self._uvicorn.started or serving.done()):
                await asyncio.sleep(0)
            if self._uvicorn.started:
                # asyncio takes `backlog` for how many to accept at once and how many may wait.
                self._listener.listen(_BACKLOG)
                self.started.set_result(None)
            await self._close_the_overdue(serving)
            await serving
        except Exception as error:
            if self.started.done():
                raise
            self.started.set_exception(error)
        finally:
            self._listener.close()
            self._closed.set()

    async def _close_the_overdue(self, serving: asyncio.Task[None]) -> None:
        last_running = self._clock()
        while not serving.done():
            await asyncio.wait([serving], timeout=_TICK_S)
            for connection in self._connections.all():
                connection.close_if_stalled()
            if self._uvicorn.should_exit:
                self._wind_down(self._clock() - last_running)
            else:
                last_running = self._clock()

    def _wind_down(self, waited_s: float) -> None:
        is_over = waited_s >= self._finish_s
        for connection in self._connections.all():
            if is_over or (waited_s >= _LAST_UPLOADS_S and not connection.awaits_answer):
                connection.close()
        self._uvicorn.force_exit = is_over

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = self._connections.of(scope)
        if connection is None:
            while (await receive())["type"] != "http.disconnect":
                pass
            return
        with (
            # The loop's end cancels what is left, and uvicorn would log that as an error.
            suppress(ClientDisconnect, asyncio.CancelledError),
            anyio.CancelScope() as until_departure,
            self._uploads.holding() as upload,
        ):
            connection.on_departure = until_departure.cancel
            connection.phase = Phase.RECEIVING
            await self._uploads.receive(upload, Request(scope, receive))
            connection.phase = Phase.ANSWERING
            state = {"body": upload.body, "has_left": lambda: until_departure.cancel_called}
            app = upload.refusal or self._app
            # A copy, since uvicorn keeps its scope for as long as the connection.
            await app({**scope, "state": state}, receive, _closing(send, upload))
            connection.phase = Phase.ANSWERED


def _closing(send: Send, upload: Upload) -> Send:
    """Only an accepted upload keeps its connection, which saves time for a stream of pictures."""

    async def send_with_header(message: Message) -> None:
        if message["type"] == "http.response.start":
            is_kept = upload.held_bytes and message["status"] == HTTPStatus.OK
            if not is_kept:
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
        await send(message)

    return send_with_header
