"""Serving a WSGI app so that no number of slow or idle clients can starve `/health`.

Waitress reads requests and sends answers on one thread that waits for no client, and hands only
whole requests to its workers. The classes here close the ways in which it could still be held up.
"""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import TcpWSGIServer
from waitress.task import ThreadedTaskDispatcher

HEALTH_PATH = "/health"
# Each may hold a file as well as its socket. A service has 1024 descriptors, cameras included.
MOST_CONNECTIONS = 128

SMALL_BODY = 1 << 16

_STOP_S = 0.3
_SETTINGS: dict[str, Any] = {
    "threads": 4,
    "max_request_header_size": 1 << 16,
    "channel_timeout": 10,
    "cleanup_interval": 1,
    # At this limit waitress would stop accepting, so it is never reached.
    "connection_limit": 2 * MOST_CONNECTIONS,
    "log_socket_errors": False,
}


class _OneRequest(HTTPChannel):
    """Or a client could ask again and again without reading, until a worker waits for it."""

    def service(self) -> None:
        request = self.requests[0]
        request.headers = {**request.headers, "CONNECTION": "close"}
        super().service()


class _Server(TcpWSGIServer):
    channel_class = _OneRequest
    active_channels: Any
    socket: Any

    def __init__(self, app: Flask, listener: socket.socket, most_body_bytes: int) -> None:
        self._sockets: dict[int, Any] = {}
        where = (listener.family, listener.type, listener.proto, listener.getsockname())
        super().__init__(
            app,
            self._sockets,
            _sock=listener,
            sockinfo=where,
            bind_socket=False,
            max_request_body_size=most_body_bytes,
            **_SETTINGS,
        )
        self._health_worker = ThreadedTaskDispatcher()
        self._health_worker.set_thread_count(1)

    def handle_accept(self) -> None:
        """The oldest connection makes room for the newest."""
        super().handle_accept()
        if len(self.active_channels) > MOST_CONNECTIONS:
            next(iter(self.active_channels.values())).handle_close()

    def add_task(self, task: Any) -> None:
        """The health check does not queue behind pictures."""
        request = task.requests[0]
        is_health = not request.error and request.path == HEALTH_PATH
        (self._health_worker if is_health else self.task_dispatcher).add_task(task)

    def run_until(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            wasyncore.loop(0.1, use_poll=True, map=self._sockets, count=1)
        # First, so that a reload can listen on the port again.
        self.socket.close()
        for channel in list(self.active_channels.values()):
            channel.handle_close()
        self._health_worker.shutdown()
        self.task_dispatcher.shutdown()
        self.close()


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")


@contextmanager
def answering(
    app: Flask, listener: socket.socket, most_body_bytes: int = SMALL_BODY
) -> Iterator[None]:
    """Serves on threads of its own, and closes `listener` at the end."""
    # It warns whenever a request waits for a worker.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server, stopping = _Server(app, listener, most_body_bytes), threading.Event()
    thread = threading.Thread(target=server.run_until, args=(stopping,), name="web", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_STOP_S)
