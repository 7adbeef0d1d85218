"""Asking an app through the real server, on loopback."""

import http.client
from contextlib import closing, contextmanager
from dataclasses import dataclass
from json import dumps, loads

from edgecount.web.server import answering, listen
from harness.services import HOST


@dataclass
class Answer:
    status_code: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        return loads(self.data)


@dataclass
class Client:
    port: int

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=20)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path, **headers):
        return self.request("GET", path, **headers)

    def put(self, path, json):
        return self.request("PUT", path, dumps(json), **{"Content-Type": "application/json"})


@contextmanager
def client_of(app, **options):
    """`options` are those of `answering`."""
    listener = listen(HOST, 0)
    port = listener.getsockname()[1]
    with answering(app, listener, **options):
        yield Client(port)
