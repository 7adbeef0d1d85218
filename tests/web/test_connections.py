"""Clients that are slow or idle, against the server on loopback."""

import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from flask import Flask

from edgecount.web.connections import MOST_CONNECTIONS, answering, listen
from harness.services import HOST, eventually, fetch, listens

CLIENTS = 3 * MOST_CONNECTIONS


@pytest.fixture
def port():
    app, release, large = Flask(__name__), threading.Event(), bytes(1 << 17)
    app.add_url_rule("/health", "health", lambda: "well")
    app.add_url_rule("/large", "large", lambda: large)
    app.add_url_rule("/slow", "slow", lambda: str(release.wait()))
    listener = listen(HOST, 0)
    number = listener.getsockname()[1]
    with answering(app, listener):
        yield number
        release.set()
    eventually(lambda: not listens(number))


def open_files():
    return len(list(Path("/proc/self/fd").iterdir()))


@pytest.mark.parametrize(
    "sent, trickled",
    [
        (b"", b""),
        (b"GET /health HTTP/1.1\r\nName: ", b"a"),
        (b"POST /health HTTP/1.1\r\nContent-Length: 999\r\n\r\n", b""),
        (b"GET /large HTTP/1.1\r\n\r\n", b""),
        (b"GET /slow HTTP/1.1\r\n\r\n", b""),
    ],
    ids=["idle", "trickling", "without its body", "not reading", "asking for slow work"],
)
def test_health_answers_beside_hundreds_of_clients(port, sent, trickled):
    threads, files = threading.active_count(), open_files()
    with ExitStack() as opened:
        clients = [opened.enter_context(socket.socket()) for _ in range(CLIENTS)]
        for client in clients:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect((HOST, port))
            client.sendall(sent)
        for _ in range(3):
            for client in clients:
                with suppress(ConnectionError):
                    client.sendall(trickled)
            assert fetch(port, "/health") == (200, "well")
        assert threading.active_count() <= threads
        assert open_files() - files - CLIENTS <= MOST_CONNECTIONS + 2


def test_a_connection_gets_one_answer_so_that_unread_ones_cannot_pile_up(port):
    with socket.create_connection((HOST, port), 5) as client, client.makefile("rb") as answers:
        client.sendall(b"GET /health HTTP/1.1\r\n\r\n" * 20)
        assert answers.read().count(b"well") == 1
