"""Events, and their way to a file and to webhooks."""

import base64
import json
import threading
import time
import weakref
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edgecount.live.alert_memory import AlertMemory
from edgecount.live.changes import Changes
from edgecount.live.events import Event
from edgecount.live.outputs.events import EventsFile
from edgecount.live.outputs.webhook import Patience, Webhook
from edgecount.live.site import WebhookSettings
from edgecount.live.site_file import read_site
from edgecount.runtime.errors import SiteError
from harness.clips import write_site
from harness.services import HOST, eventually, free_port
from harness.web_cameras import make_certificate, web_server
from harness.webhooks import webhook_receiver
from tests.live.test_history import READING

SECRET = "s3cr3t"
EAGER = Patience(first_pause=0.001, longest_pause=0.001, at_the_end=0)


def happening(number, kind="alert"):
    event = Event(kind, 0, None, {"number": number})
    return replace(READING, time=time.monotonic(), events=(event,))


@contextmanager
def sending(url, patience=EAGER, **settings):
    hook = Webhook(1, WebhookSettings(url=url, **settings), patience)
    hook.start()
    yield hook
    hook.finish()
    assert hook.wait(10)


def test_only_changes_are_events():
    changes = Changes(AlertMemory(SimpleNamespace(is_live=False)))
    steps = [
        {"alerts": {"busy": False}},
        {"alerts": {"busy": True}},
        {"alerts": {"busy": None}, "problem": "gone"},
        {"problem": "still gone", "class_name": "cars"},
        {"alerts": {"busy": None}},
        {"alerts": {"busy": True}, "is_turned": True},
        {"alerts": {"busy": False}},
    ]
    found = [
        [event.details.get("status", event.details.get("on")) for event in changes.events(reading)]
        for reading in (replace(READING, **step) for step in steps)
    ]
    assert found == [[], [True], ["unavailable"], [], ["ok"], ["turned"], ["ok", False]]


def test_an_alert_is_remembered_for_its_cameras_new_source(own_cache):
    old, new = (
        AlertMemory(SimpleNamespace(is_live=True, name="a", shown_source=source))
        for source in ("rtsp://old", "rtsp://new")
    )
    changes = Changes(old)
    list(changes.events(replace(READING, alerts={"busy": True, "empty": False})))
    changes.move_to(new)
    name = READING.class_name
    assert new.holds(name, "busy") and not new.holds(name, "empty") and not old.holds(name, "busy")


def test_a_waiting_event_keeps_no_arrays_alive(tmp_path):
    output = EventsFile(tmp_path / "events.jsonl")
    array = np.zeros((1, 3))
    held = weakref.ref(array)
    output.offer(replace(happening(0), points=array, tracks=array), None)
    del array
    assert held() is None


def test_events_arrive_in_order_although_the_receiver_fails_for_a_while():
    with webhook_receiver() as receiver:
        receiver.statuses = [500, 429]
        receiver.status = 503
        url = receiver.origin.replace("//", "//me:p%40ss@") + "/a b/\N{EURO SIGN}?key=1%2B"
        with sending(url) as hook:
            for number, kind in enumerate(["alert", "crossing", "camera", "alert"]):
                hook.offer(happening(number, kind), None)
            eventually(lambda: "status 503" in (hook.fault or ""))
            receiver.status = 200
            eventually(lambda: len(receiver.events) == 3)
    assert [event["number"] for event in receiver.events] == [0, 2, 3]
    assert (hook.dropped, hook.fault) == (0, None)
    assert len({headers["Idempotency-Key"] for _, headers, _ in receiver.requests}) == 3
    path, headers, _ = receiver.requests[0]
    assert (path, headers["Content-Type"]) == ("/a%20b/%E2%82%AC?key=1%2B", "application/json")
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"me:p@ss"


@pytest.mark.parametrize(("status", "cause"), [(307, "not followed"), (404, "status 404")])
def test_a_redirect_or_a_refusal_loses_its_event_and_a_later_success_does_not_hide_it(
    status, cause
):
    with webhook_receiver() as receiver, sending(f"{receiver.origin}/{SECRET}") as hook:
        receiver.statuses = [status]
        hook.offer(happening(0), None)
        hook.offer(happening(1), None)
        eventually(lambda: receiver.events)
    assert [path for path, _, _ in receiver.requests] == [f"/{SECRET}"] * 2
    assert hook.dropped == 1 and cause in hook.fault


def repeat_the_request(request):
    request.rfile.read(int(request.headers["Content-Length"]))
    request.wfile.write(request.raw_requestline)


def drip_for_ever(request):
    while True:
        request.wfile.write(b"H")
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(None, "connection refused"), (repeat_the_request, "no HTTP"), (drip_for_ever, "in time")],
)
def test_an_old_event_is_given_up_in_words_that_hide_the_url(answer, cause):
    with web_server(answer) as origin:
        origin = origin if answer else f"http://{HOST}:{free_port()}"
        attempt = 0.2 if answer is drip_for_ever else 10
        with sending(f"{origin}/{SECRET}", Patience(attempt=attempt, event=0)) as hook:
            hook.offer(happening(0), None)
            eventually(lambda: hook.dropped)
    assert cause in hook.fault and SECRET not in hook.fault and HOST not in hook.fault


def test_a_receiver_that_hangs_holds_up_nobody_and_the_queue_is_bounded():
    arrived = threading.Event()
    released = threading.Event()

    def hang(_):
        arrived.set()
        released.wait()

    with web_server(hang) as origin, sending(origin) as hook:
        hook.offer(happening(0), None)
        assert arrived.wait(10)
        for number in range(hook.capacity + 3):
            hook.offer(happening(number), None)
        assert hook.dropped == 3 and hook.fault and not hook.is_behind
        released.set()
    assert hook.dropped == hook.capacity + 4


@pytest.mark.needs("openssl")
def test_a_certificate_must_be_trusted(tmp_path):
    certificate = make_certificate(tmp_path)
    with webhook_receiver(certificate) as receiver:
        with sending(receiver.origin) as hook:
            hook.offer(happening(0), None)
        assert "not trusted" in hook.fault and not receiver.requests
        with sending(receiver.origin, ca_file=str(certificate[0])) as hook:
            hook.offer(happening(1), None)
    assert len(receiver.events) == 1


@pytest.mark.parametrize(
    "url",
    [
        "{}",
        "file:///{}",
        "http://host:{}",
        "http://[{}",
        "http://a b/{}",
        "http://h/a#{}",
        "http://h/\n{}",
    ],
)
def test_a_wrong_url_is_refused_without_being_shown(tmp_path, monkeypatch, url):
    monkeypatch.setenv("HOOK", url.format(SECRET))
    camera = {"name": "a", "source": "a.mp4"}
    site = read_site(write_site(tmp_path, "people", [camera], webhooks=[{"url": "${HOOK}"}]))
    with pytest.raises(SiteError, match="webhook #1: its `url` must be") as refusal:
        Webhook(1, site.webhooks[0])
    assert SECRET not in f"{refusal.value} {site}" and refusal.value.__suppress_context__


def test_the_events_file_mends_half_a_line_and_spares_other_files(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"event": "cros')
    EventsFile(path).write(happening(7), None)
    assert json.loads(path.read_text().splitlines()[1])["number"] == 7
    path.write_text('{"time": "2026')
    with pytest.raises(SiteError, match="something else than events"):
        EventsFile(path)
