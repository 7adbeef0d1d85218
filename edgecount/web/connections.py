"""Serving a WSGI app so that no number of slow or idle clients can starve `/health`.

Waitress reads requests and sends answers on one thread that waits for no client, and hands only
whole requests to its workers. The classes here close the ways in which it could still be held up.
"""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import TcpWSGIServer
from waitress.task import ThreadedTaskDispatcher

from edgecount.web.uploads import DRAINED_FACTOR, Upload

HEALTH_PATH = "/health"
# Each may hold a file as well as its socket. A service has 1024 descriptors, cameras included.
MOST_CONNECTIONS = 128

_STOP_S = 0.3
# At the end, an upload that is under way gets this long to arrive.
_LAST_UPLOADS_S = 5.0
_BODIES_HELD = 8
_SETTINGS: dict[str, Any] = {
    "max_request_header_size": 1 << 16,
    # Or a large answer, which may show a picture, would go into a temporary file.
    "outbuf_overflow": 1 << 30,
    "recv_bytes": 1 << 18,
    "channel_timeout": 10,
    "cleanup_interval": 1,
    # At this limit waitress would stop accepting, so it is never reached.
    "connection_limit": 2 * MOST_CONNECTIONS,
    "log_socket_errors": False,
}


@dataclass(frozen=True)
class Capacity:
    body_bytes: int = 1 << 16
    """Of one request. All together may hold eight times as much, and none goes to the disk."""
    threads: int = 4
    finish_s: float = 0.0
    """At the end, accepted requests are answered for up to this long."""
    notices_departures: bool = False
    """The app can ask `waitress.client_disconnected`."""


PAGE_ONLY = Capacity()


class _OneRequest(HTTPChannel):
    """Or a client could ask again and again without reading, until a worker waits for it."""

    parser_class = Upload
    server: Any

    def service(self) -> None:
        request = self.requests[0]
        request.headers = {**request.headers, "CONNECTION": "close"}
        super().service()

    def received(self, data: bytes) -> bool:
        is_taken = super().received(data)
        self.server.limit_bodies()
        return is_taken


class _Server(TcpWSGIServer):
    channel_class = _OneRequest
    active_channels: Any

    def __init__(self, app: Flask, listener: socket.socket, capacity: Capacity) -> None:
        self._capacity = capacity
        self._sockets: dict[int, Any] = {}
        where = (listener.family, listener.type, listener.proto, listener.getsockname())
        super().__init__(
            app,
            self._sockets,
            _sock=listener,
            sockinfo=where,
            bind_socket=False,
            threads=capacity.threads,
            max_request_body_size=DRAINED_FACTOR * capacity.body_bytes,
            inbuf_overflow=DRAINED_FACTOR * capacity.body_bytes,
            channel_request_lookahead=int(capacity.notices_departures),
            **_SETTINGS,
        )
        self._health_worker = ThreadedTaskDispatcher()
        self._health_worker.set_thread_count(1)

    def handle_accept(self) -> None:
        """The oldest connection makes room for the newest, if possible one that asked nothing."""
        super().handle_accept()
        if len(channels := self.active_channels.values()) > MOST_CONNECTIONS:
            *others, _ = channels
            min(others, key=lambda c: bool(c.requests or c.total_outbufs_len)).handle_close()

    def limit_bodies(self) -> None:
        """The upload that has been under way for longest makes room."""
        channels = self.active_channels.values()
        uploads = [c.request for c in channels if c.request and c.request.held_bytes]
        held = sum(
            r.held_bytes for r in (*uploads, *(r for c in channels for r in tuple(c.requests)))
        )
        while uploads and held > _BODIES_HELD * self._capacity.body_bytes:
            held -= (oldest := uploads.pop(0)).held_bytes
            oldest.refuse(HTTPStatus.SERVICE_UNAVAILABLE, "too many uploads at once; try again")

    def add_task(self, task: Any) -> None:
        """The health check does not queue behind pictures."""
        request = task.requests[0]
        is_health = not request.error and request.path == HEALTH_PATH
        (self._health_worker if is_health else self.task_dispatcher).add_task(task)

    def run_until(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self._turn()
        # Only the listener, so that a reload can have its port at once.
        wasyncore.dispatcher.close(self)
        stopped = time.monotonic()
        while (waited := time.monotonic() - stopped) < self._capacity.finish_s and any(
            c.requests or c.total_outbufs_len or (c.request and waited < _LAST_UPLOADS_S)
            for c in self.active_channels.values()
        ):
            self._turn()
        for channel in list(self.active_channels.values()):
            channel.handle_close()
        self._health_worker.shutdown()
        self.task_dispatcher.shutdown()
        self.close()

    def _turn(self) -> None:
        wasyncore.loop(0.1, use_poll=True, map=self._sockets, count=1)


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")


@contextmanager
def answering(
    app: Flask, listener: socket.socket, capacity: Capacity = PAGE_ONLY
) -> Iterator[None]:
    """Serves on threads of its own, and closes `listener` at the end."""
    # It warns whenever a request waits for a worker.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server, stopping = _Server(app, listener, capacity), threading.Event()
    thread = threading.Thread(target=server.run_until, args=(stopping,), name="web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(capacity.finish_s + _STOP_S)
