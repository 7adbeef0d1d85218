"""The token, the check of the host, and what every answer has."""

from contextlib import ExitStack

import pytest
from starlette.routing import Route

from edgecount.web.access import guarded_app
from edgecount.web.responses import json_response
from edgecount.web.settings import WebSettings
from harness.web_client import client_of

TOKEN = "a+token/of-some-length="


@pytest.fixture
def serve(tmp_path):
    def fail(_):
        raise RuntimeError("/a/private/path")

    def client(token=None):
        routes = [Route("/state", lambda _: json_response("caf\udce9")), Route("/fail", fail)]
        app = guarded_app(WebSettings(token=token), tmp_path, routes, {})
        return servers.enter_context(client_of(app))

    (tmp_path / "index.html").write_text("the page")
    with ExitStack() as servers:
        yield client


def test_every_answer_has_the_headers_and_no_refusal_says_too_much(serve):
    client = serve()
    answers = {
        200: client.get("/state"),
        403: client.get("/state", Host="["),
        404: client.get("/page/absent.js"),
        405: client.request("POST", "/state"),
        413: client.request("POST", "/state", bytes(100_000)),
        500: client.get("/fail"),
    }
    for status, answer in answers.items():
        assert answer.status_code == status
        assert answer.headers["Cache-Control"] == "no-store"
        assert answer.headers["Content-Security-Policy"].endswith("frame-ancestors 'self'")
        assert answer.headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert answers[200].json == "caf\udce9"
    assert answers[404].json == {"error": "not found"}
    assert answers[500].json == {"error": "internal server error"}


def test_a_login_gives_a_cookie_that_is_not_the_token(serve):
    client = serve(TOKEN)
    assert client.get("/shared/base.css").status_code == 200
    for path in ("/", "/state", "/page/index.html", f"/state?token={TOKEN}"):
        assert client.get(path).status_code == 401
    assert client.get("/shared/../access.py").status_code == 404
    assert b'"alert" hidden' in client.get("/").data
    assert b'"alert">' in client.request("POST", "/", "token=wr%C3%B6ng").data
    for login in (client.get(f"/?token={TOKEN}"), client.request("POST", "/", f"token={TOKEN}")):
        assert (login.status_code, login.headers["Location"]) == (303, ".")
        cookie, *attributes = login.headers["Set-Cookie"].split("; ")
        assert "HttpOnly" in attributes and TOKEN not in cookie
        assert client.get("/", Cookie=cookie).data == b"the page"
        assert client.get("/state", Cookie=cookie + "0").status_code == 401
