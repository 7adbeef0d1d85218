import base64
import gc
import io
import json
import re
import resource
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from openapi_schema_validator import validate as validate_answer
from openapi_spec_validator import validate
from PIL import Image
from playwright.sync_api import expect

from edgecount import Counter
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.errors import BackendError
from edgecount.service.forms import read_form
from edgecount.service.server import CAPACITY, Service
from edgecount.web.server import answering, listen
from edgecount.web.settings import WebSettings
from harness.clips import SCENE, jpeg_of
from harness.screens import check_fit, on_each_screen
from harness.services import HOST, edgecount_server, eventually, fetch, listens
from harness.uploads import begun, post

pytestmark = pytest.mark.usefixtures("own_cache")

JPEG = jpeg_of(SCENE)
BODY_BYTES = 1 << 20


def form(*files, **fields):
    parts = [f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields.items()]
    parts += [b'name="picture"; filename="a.jpg"\r\n\r\n' + contents for contents in files]
    body = b"".join(b"--B\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in parts)
    return {"body": body + b"--B--\r\n", "Content-Type": "multipart/form-data; boundary=B"}


def encoded(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.fixture
def served(small):
    """`people` and a VLCounter, with a queue of 3. While `gate` is not set, `people` hangs."""
    with ExitStack() as opened:
        counters = {"people": Counter("people"), "small": Counter(small)}
        service = Service({name: opened.enter_context(c) for name, c in counters.items()}, places=3)
        state = SimpleNamespace(gate=threading.Event(), runs=[], queue=service.queue, error=None)
        backend = counters["people"].predictor.backend
        run = backend.run_batch

        def gated(inputs):
            state.runs.append(state.gate.wait())
            if state.error:
                raise state.error
            return run(inputs)

        backend.run_batch = gated
        state.gate.set()
        state.port = (listener := listen(HOST, 0)).getsockname()[1]
        capacity = replace(CAPACITY, body_bytes=BODY_BYTES, finish_s=1)
        opened.enter_context(answering(service.app(WebSettings()), listener, capacity))
        yield state
        state.gate.set()


def test_answers_are_counts_lines_and_as_described(served, edgecount, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jpg").write_bytes(JPEG)
    validate(described := json.loads(fetch(served.port, "/openapi.json")[1]))
    schema = described["paths"]["/count"]["post"]["responses"]["200"]["content"][
        "application/json"
    ]["schema"]
    for bundle, fields in (("people", {}), (small, {"bundle": "small", "class": "Car"})):
        options = ["--class=car"] * bool(fields)
        status, answer = post(served.port, **form(JPEG, **fields))
        assert (
            answer["results"]
            == edgecount("count", bundle, "a.jpg", "--format=jsonl", *options).lines
        )
        assert (
            status == 200
            and answer["results"][0].keys()
            <= schema["properties"]["results"]["items"]["properties"].keys()
        )
        validate_answer(answer, schema)
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    _, both = post(served.port, JPEG, "?bundle=small&class=cars,apple&class=car", **as_curl)
    assert [line["class"] for line in both["results"]] == ["cars", "apples"]
    assert post(served.port, iter([JPEG[:999], JPEG[999:]]))[0] == 200
    assert 'edgecount_requests_total{status="200"} 4.0' in fetch(served.port, "/metrics")[1]


def test_what_is_wrong_gets_a_short_reason_and_no_count(served, small):
    bomb = encoded(Image.new("1", (9000, 9000)), "PNG")
    cases = [
        (400, "send a picture", {"body": b""}),
        (400, "one picture as a file, not 2", form(JPEG, JPEG)),
        (400, "at most 100 parts", form(*[b"a"] * 101)),
        (400, "form is damaged", form(JPEG) | {"body": JPEG}),
        (400, "no parameter 'url'", {"body": JPEG, "query": "?url=http://127.0.0.1/a.jpg"}),
        (
            400,
            "no class 'skis', only: apples, cars",
            {"body": JPEG, "query": "?bundle=small&class=skis"},
        ),
        (400, "one of: people, small", {"body": JPEG, "query": "?bundle=../small"}),
        (415, "not a picture", {"body": b"http://127.0.0.1/a.jpg"}),
        (415, "truncated", {"body": JPEG[:2000]}),
        (415, "base64", {"body": base64.encodebytes(JPEG)}),
        (
            415,
            "base64",
            {"body": b'{"image": "data:image/jpeg;base64,%s"}' % base64.b64encode(JPEG)},
        ),
        *((415, "in a format", {"body": encoded(SCENE, kind)}) for kind in ("EPS", "ICO")),
        (413, "9000x9000 pixels", {"body": bomb}),
        (
            413,
            "tiles",
            {"body": encoded(Image.new("L", (2000, 9)), "PNG"), "query": "?bundle=small"},
        ),
        (413, "1,048,576 bytes", {"body": bytes(5 * BODY_BYTES)}),
        (413, "1,048,576 bytes", {"body": iter([bytes(BODY_BYTES)] * 3)}),
    ]
    for status, cause, request in cases:
        found, answer = post(served.port, **request)
        assert found == status and cause in answer["error"] and str(small) not in answer["error"], (
            cause
        )
    with begun(served.port, 1 << 40, more="Expect: 100-continue\r\n") as asking:
        assert asking.recv(99).startswith(b"HTTP/1.1 413")
    assert not served.runs


def test_past_the_queue_is_503_and_each_gets_its_own_answer(served):
    served.gate.clear()
    pictures = [jpeg_of(generated_scene((200 + n, 99), n)) for n in range(3)]
    with ThreadPoolExecutor(3) as clients:
        waiting = [clients.submit(post, served.port, picture) for picture in pictures]
        eventually(lambda: len(served.queue) == 3)
        assert post(served.port, JPEG) == (503, {"error": "the queue is full; try again"})
        assert fetch(served.port, "/health")[0] == 200
        served.gate.set()
        assert [each.result()[1]["results"][0]["width"] for each in waiting] == [200, 201, 202]


def test_an_abandoned_picture_is_not_counted(served, monkeypatch):
    served.gate.clear()
    monkeypatch.setattr(served.queue, "workers", ThreadPoolExecutor(1))
    with ThreadPoolExecutor(1) as client:
        first = client.submit(post, served.port, JPEG)
        eventually(lambda: served.queue)
        with begun(served.port, len(JPEG), JPEG):
            eventually(lambda: len(served.queue) == 2)
        fetch(served.port, "/health")
        served.gate.set()
        assert first.result()[0] == 200 and eventually(lambda: not served.queue)
    assert len(served.runs) == 1


def test_a_large_drawing_goes_into_no_file(served, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    monkeypatch.setattr("edgecount.service.queue.as_data_url", lambda _: "x" * (3 << 20))
    assert len(post(served.port, JPEG, "?draw=true")[1]["drawing"]) == 3 << 20


def test_uploads_stay_in_a_bounded_memory(served, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    monkeypatch.setattr("tempfile.NamedTemporaryFile", None)
    with ExitStack() as opened:
        slow = [
            opened.enter_context(begun(served.port, BODY_BYTES, bytes(BODY_BYTES - 1)))
            for _ in range(12)
        ]
        assert post(served.port, **form(JPEG + bytes(900_000)))[0] == 200
        for connection in slow:
            connection.sendall(b"\0")
        statuses = [int(connection.recv(99).split()[1]) for connection in slow]
    assert statuses.count(415) <= 8 and statuses[0] == 503 and statuses[-1] == 415


def test_no_upload_waits_for_the_garbage_collector(served):
    def held_uploads():
        traces = tracemalloc.take_snapshot().traces
        return sum(trace.size for trace in traces if trace.size >= len(padding) // 2)

    padding = bytes(BODY_BYTES - len(JPEG) - 999)
    requests = [{"body": JPEG + padding}, {"body": padding}, form(padding), form(JPEG + padding)]
    with ExitStack() as measuring:
        gc.disable()
        measuring.callback(gc.enable)
        tracemalloc.start()
        measuring.callback(tracemalloc.stop)
        assert [post(served.port, **request)[0] for request in requests] == [200, 415, 415, 200]
        with begun(served.port, BODY_BYTES, padding):
            eventually(held_uploads)
        eventually(lambda: not held_uploads())


def test_a_large_form_goes_into_no_file(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    monkeypatch.setattr("tempfile.NamedTemporaryFile", None)
    sent = form(bytes(3 << 20), draw="true")
    found = read_form(sent["Content-Type"], sent["body"])
    assert (found.fields, found.files) == ([("draw", "true")], [("a.jpg", bytes(3 << 20))])


def test_after_an_engines_error_nothing_is_counted(served):
    served.error = BackendError("an illegal memory access")
    assert post(served.port, JPEG) == (500, {"error": "an illegal memory access"})
    served.error = None
    assert post(served.port, JPEG)[0] == fetch(served.port, "/health")[0] == 503


def test_out_of_memory_is_503_and_ends_nothing(monkeypatch):
    # Or a thread's arena would have its addresses from before the limit.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    large = Image.new("RGB", (4000, 3000), "grey")
    pictures = [jpeg_of(large), jpeg_of(large, progressive=True, subsampling=0)]
    large.save(webp := io.BytesIO(), "WEBP", method=0)
    with edgecount_server("serve", "people") as server:
        assert post(server.port, JPEG)[0] == 200
        pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[0])
        room = pages * resource.getpagesize() + 70_000_000
        resource.prlimit(server.pid, resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
        for picture in (*pictures, webp.getvalue()):
            status, answer = post(server.port, picture)
            assert status == 503 and "out of memory" in answer["error"], answer
        assert post(server.port, JPEG[:2000])[0] == 415
        assert post(server.port, JPEG)[0] == fetch(server.port, "/health")[0] == 200


def test_sigterm_finishes_what_was_accepted(crowd):
    large = jpeg_of(generated_scene((768, 512), 0))
    with edgecount_server("serve", crowd) as server, ThreadPoolExecutor(4) as clients:
        with begun(server.port, len(JPEG), JPEG[:99]) as under_way:
            answers = [clients.submit(post, server.port, large) for _ in range(4)]
            eventually(lambda: json.loads(fetch(server.port, "/health")[1])["queue"] == 4)
            server._process.terminate()
            eventually(lambda: not listens(server.port))
            under_way.sendall(JPEG[99:])
            assert under_way.recv(99).startswith(b"HTTP/1.1 200")
        assert [answer.result()[0] for answer in answers] == [200] * 4
        assert server._process.wait(10) == 0


def test_it_needs_nothing_of_watch():
    absent = ["av", "paho", "edgecount.live"]
    with edgecount_server("serve", "people", without=absent) as server:
        assert post(server.port, **form(JPEG, draw="true"))[0] == 200
        assert fetch(server.port, "/")[0] == fetch(server.port, "/metrics")[0] == 200


def test_two_bundles_cannot_share_a_name(edgecount):
    edgecount("serve", "people", "people").assert_refused("two bundles", status=2)


def drop(page, files=(), items=()):
    """As from outside the browser."""
    data = {"files": list(map(str, files)), "items": list(items), "dragOperationsMask": 1}
    browser = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 30, "y": 30, "data": data})


@pytest.mark.needs("chromium")
def test_the_page_draws_a_photo_behind_a_token(page, photo, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGECOUNT_TOKEN", token := "a token of some length")
    with Counter("people") as counter:
        count = counter.count(photo).count
    (tmp_path / "notes.jpg").write_text("no picture")
    SCENE.point(lambda level: level // 5).save(tmp_path / "dim.png")
    (tmp_path / "huge.jpg").write_bytes(bytes(40 << 20))
    with edgecount_server("serve", "people") as server:
        assert [fetch(server.port, path)[0] for path in ("/health", "/metrics", "/bundles")] == [
            200,
            401,
            401,
        ]
        assert post(server.port, JPEG, Authorization=f"Bearer {token}")[0] == 200
        page.goto(f"http://{HOST}:{server.port}/")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Bundle")).to_have_value("people")
        for _ in on_each_screen(page):
            page.locator("input").set_input_files(photo)
            expect(page.get_by_role("status")).to_have_text(f"people: {round(count, 1):g}")
            expect(page.locator("img")).to_have_js_property("naturalWidth", 400)
            page.locator("input").set_input_files(tmp_path / "notes.jpg")
            expect(page.get_by_role("alert")).to_contain_text("not a picture")
            expect(page.locator("img")).to_be_hidden()

            drop(page, files=[tmp_path / "dim.png"])
            expect(page.locator("#doubts")).to_contain_text("Doubtful: poor light")
            drop(page, files=[photo])
            expect(page.locator("#doubts")).to_be_hidden()
            expect(page.get_by_role("status")).to_have_text(f"people: {round(count, 1):g}")
            expect(page.locator("input")).to_have_value(re.compile(re.escape(photo.name)))
            check_fit(page, "served")
            assert page.locator("#drop").evaluate("box => box.scrollWidth <= box.clientWidth")
            drop(page, items=[{"mimeType": "text/uri-list", "data": f"http://{HOST}/a.jpg"}])
            expect(page.get_by_role("alert")).to_contain_text("That is a link")
            expect(page.get_by_role("status")).to_be_empty()
            expect(page.locator("input")).to_have_value("")
            drop(page, files=[tmp_path])
            expect(page.get_by_role("alert")).to_contain_text("is a folder")
            drop(page, files=[tmp_path / "huge.jpg"])
            expect(page.get_by_role("alert")).to_contain_text("is too large")
            check_fit(page, "refused")
