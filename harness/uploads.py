"""Sending pictures to `serve`."""

import http.client
import json
import socket
from contextlib import closing

from harness.services import HOST


def connected(port):
    return http.client.HTTPConnection(HOST, port, timeout=20)


def post_on(connection, body, query="", **headers):
    """(status, the answer)."""
    connection.request("POST", f"/count{query}", body, headers)
    response = connection.getresponse()
    return response.status, json.load(response)


def post(port, body, query="", **headers):
    """On a connection of its own."""
    with closing(connected(port)) as connection:
        return post_on(connection, body, query, **headers)


def begun(port, length, sent=b"", more=""):
    """A connection that has sent the beginning of an upload."""
    connection = socket.create_connection((HOST, port), 20)
    head = f"POST /count HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length}\r\n{more}\r\n"
    connection.sendall(head.encode() + sent)
    return connection
