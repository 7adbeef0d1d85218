"""Clients that are slow or idle, against the server on loopback."""

import http.client
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from edgecount.web.connections import KEEP_ALIVE_S, MOST_CONNECTIONS, STALL_S
from edgecount.web.responses import Download
from edgecount.web.server import WORKER_THREADS, Capacity
from harness.services import HOST, eventually, fetch, listens
from harness.web_client import client_of

CLIENTS = 3 * MOST_CONNECTIONS


@pytest.fixture
def server(request):
    """Its clock stands at `now`. `/slow` blocks a worker until `release` is set."""
    state = SimpleNamespace(now=0, release=threading.Event(), slow_calls=[])
    state.stream_closed = threading.Event()
    large = bytes(1 << 17)
    all_workers = threading.Barrier(WORKER_THREADS)

    async def health(_):
        return Response("well")

    def slow(_):
        state.slow_calls.append(None)
        return Response(str(state.release.wait()))

    def endless(_):
        return Download(repeat(large.decode()), "a.txt", "text/plain", state.stream_closed.set)

    routes = [
        Route("/health", health),
        Route("/large", lambda _: Response(large)),
        Route("/slow", slow),
        Route("/meet", lambda _: Response(str(all_workers.wait(10)))),
        Route("/endless", endless),
        Route("/echo", lambda request: Response(request.state.body), methods=["POST"]),
    ]
    capacity = getattr(request, "param", Capacity())
    with ExitStack() as state.running:
        app = client_of(Starlette(routes=routes), capacity=capacity, clock=lambda: state.now)
        state.port = state.running.enter_context(app).port
        yield state
        state.release.set()
    assert not listens(state.port)


@pytest.fixture
def port(server):
    """With all of its workers started, which otherwise happens on demand."""
    with ThreadPoolExecutor(WORKER_THREADS) as clients:
        for _ in range(WORKER_THREADS):
            clients.submit(fetch, server.port, "/meet")
    return server.port


def sending(port, sent):
    client = socket.create_connection((HOST, port), 10)
    client.sendall(sent)
    return client


def is_closed(client):
    try:
        return client.recv(1) == b""
    except ConnectionResetError:
        return True


def open_files():
    return len(list(Path("/proc/self/fd").iterdir()))


@pytest.mark.parametrize(
    "sent, trickled",
    [
        (b"", b""),
        (b"GET /health HTTP/1.1\r\nHost: a\r\nName: ", b"a"),
        (b"POST /health HTTP/1.1\r\nHost: a\r\nContent-Length: 999\r\n\r\n", b""),
        (b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n", b""),
        (b"GET /slow HTTP/1.1\r\nHost: a\r\n\r\n", b""),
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
        client.sendall(b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n" * 20)
        assert answers.read().count(b"well") == 1


def test_an_upload_keeps_its_connection_until_it_rests_too_long(server):
    with closing(http.client.HTTPConnection(HOST, server.port, timeout=10)) as client:
        client.connect()
        first = client.sock
        for body in (b"one", b"two"):
            # Java's client offers HTTP/2 like this.
            client.request("POST", "/echo", body, {"Connection": "Upgrade", "Upgrade": "h2c"})
            assert client.getresponse().read() == body and client.sock is first
            with sending(server.port, b"") as idle:
                fetch(server.port, "/health")
                server.now += STALL_S + 1
                assert is_closed(idle)
        server.now += KEEP_ALIVE_S
        assert is_closed(first)


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /health HT", b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf"],
)
def test_a_stalled_client_is_closed_but_not_one_that_waits_for_its_answer(server, sent):
    slow = b"GET /slow HTTP/1.1\r\nHost: a\r\n\r\n"
    with sending(server.port, sent) as stalled, sending(server.port, slow) as waiting:
        eventually(lambda: server.slow_calls)
        server.now += STALL_S + 1
        assert is_closed(stalled)
        server.release.set()
        assert waiting.recv(99).startswith(b"HTTP/1.1 200")


def test_a_download_that_is_not_read_is_ended(server):
    def has_ended():
        server.now += STALL_S + 1
        return server.stream_closed.is_set()

    with sending(server.port, b"GET /endless HTTP/1.1\r\nHost: a\r\n\r\n") as client:
        assert client.recv(99).startswith(b"HTTP/1.1 200")
        eventually(has_ended)


def test_a_client_that_shuts_its_sending_side_is_answered(server):
    with sending(server.port, b"GET /slow HTTP/1.1\r\nHost: a\r\n\r\n") as client:
        client.shutdown(socket.SHUT_WR)
        fetch(server.port, "/health")
        server.release.set()
        assert client.recv(99).startswith(b"HTTP/1.1 200")


def test_idle_clients_do_not_push_out_one_that_waits_for_its_answer(server):
    with ExitStack() as opened:
        waiting = opened.enter_context(sending(server.port, b"GET /slow HTTP/1.0\r\n\r\n"))
        eventually(lambda: server.slow_calls)
        idle = [opened.enter_context(sending(server.port, b"")) for _ in range(CLIENTS)]
        assert is_closed(idle[0])
        server.release.set()
        assert waiting.recv(99).startswith(b"HTTP/1.1 200")


def test_endless_headers_are_refused(server):
    with sending(server.port, b"GET /health HTTP/1.1\r\nName: " + b"a" * (1 << 16)) as client:
        assert client.recv(99).startswith(b"HTTP/1.1 400")


def test_the_end_frees_the_port_though_a_worker_hangs(server, caplog):
    with sending(server.port, b"GET /slow HTTP/1.0\r\n\r\n") as client:
        eventually(lambda: server.slow_calls)
        server.running.close()
        assert is_closed(client) and not listens(server.port) and not caplog.text


@pytest.mark.parametrize("server", [Capacity(finish_s=600)], indirect=True)
def test_the_end_waits_longer_for_answers_than_for_uploads(server):
    upload = b"POST /echo HTTP/1.0\r\nContent-Length: 9\r\n\r\nhalf"
    with (
        sending(server.port, upload) as uploading,
        sending(server.port, b"GET /slow HTTP/1.0\r\n\r\n") as waiting,
        ThreadPoolExecutor(1) as owner,
    ):
        eventually(lambda: server.slow_calls)
        ended = owner.submit(server.running.close)
        try:
            eventually(lambda: not listens(server.port))
            server.now += 6
            assert is_closed(uploading) and not ended.done()
        finally:
            server.release.set()
        assert waiting.recv(99).startswith(b"HTTP/1.1 200")
