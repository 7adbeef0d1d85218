"""A live camera that is turned, through `watch`."""

import json
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from edgecount.analytics import turning
from edgecount.live.site_file import read_site
from edgecount.live.view_guard import ViewGuard, view_file
from edgecount.live.watch import Watch
from harness.clips import SCENE, write_site
from harness.services import HOST, eventually, free_port
from harness.streets import street, view_of
from harness.walkers import DOOR
from harness.web_client import Client

STREET = street()
TURNED = view_of(STREET, right=0.2)


@contextmanager
def watching(site):
    watch = Watch(read_site(site))
    stop = threading.Event()
    thread = threading.Thread(target=watch.run, args=(stop.is_set,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        eventually(watch.close)


def guard_after(guard, picture, start, seconds):
    for clock in range(start, start + seconds, 2):
        guard.update(np.asarray(picture.convert("L")), clock)
        assert guard.wait(5)
    return guard


@pytest.mark.needs("chromium")
def test_it_fails_the_health_check_over_a_restart_until_its_view_is_accepted(
    mjpeg, page, tmp_path, monkeypatch
):
    for name, seconds in (("_LOOK_EVERY_S", 0), ("_AVERAGE_OVER_S", 0.1), ("_TURNED_AFTER_S", 0.3)):
        monkeypatch.setattr(turning, name, seconds)
    client = Client(free_port())
    camera = {"name": "door", "source": mjpeg.url, "lines": [DOOR]}
    site = write_site(tmp_path, "people", [camera], web={"port": client.port})

    def reading():
        try:
            return client.get("/state").json["panels"][0]["reading"]
        except (OSError, IndexError):
            return None

    mjpeg.picture = view_of(STREET)
    with watching(site):
        (file,) = eventually(lambda: list(tmp_path.glob("site.views/door-*.npz")), 30)
        assert client.get("/health").status_code == 200
        accepted = file.read_bytes()
        mjpeg.picture = TURNED
        eventually(lambda: client.get("/health").json.get("turned") == 1, 30)
        eventually(lambda: file.read_bytes() != accepted)
    monkeypatch.setattr(turning, "_TURNED_AFTER_S", 1000)
    with watching(site):
        first = eventually(lambda: (line := reading()) and line["status"] == "ok" and line, 30)
        assert first["doubt"] == turning.TURNED and first["lines_incomplete"]
        assert client.request("POST", "/accept/0", "{}").status_code == 415
        assert client.get("/health").status_code == 503
        page.goto(f"http://{HOST}:{client.port}/")
        (button := page.get_by_role("button", name="Accept the new view")).click()
        expect(button).to_be_hidden()
        assert client.get("/health").status_code == 200 and reading()["doubt"] is None


def test_a_turned_camera_switches_no_alert_off(mjpeg, people, tmp_path, no_greeting):
    alert = {"name": "busy", "above": 0, "hold": 0}
    camera = {"name": "a", "source": mjpeg.url, "lines": [DOOR], "smoothing": 0, "alerts": [alert]}
    site = write_site(tmp_path, people, [camera], outputs={"jsonl": "a.jsonl"})
    view = view_file(tmp_path / "site.totals.json", "a")
    view.parent.mkdir()
    np.savez(view, edges=np.zeros(turning.GRID), is_turned=True)

    def last_reading():
        lines = (tmp_path / "a.jsonl").read_text().split("\n")[:-1]
        return json.loads(lines[-1]) if lines else {}

    mjpeg.picture = SCENE
    with watching(site):
        eventually(lambda: last_reading().get("count"), 30)
        mjpeg.picture = TURNED
        empty = eventually(lambda: (line := last_reading())["count"] == 0 and line, 30)
    assert (empty["doubt"], empty["alerts"]) == (turning.TURNED, {"busy": True})


def test_a_turn_while_nobody_watched_is_noticed_and_deleting_the_file_accepts_it(tmp_path):
    file = tmp_path / "views/a.npz"
    assert not guard_after(ViewGuard("a", file), view_of(STREET), 0, 12).is_turned
    guard = guard_after(ViewGuard("a", file), TURNED, 0, 30)
    assert guard.is_turned
    file.unlink()
    assert not guard_after(guard, TURNED, 30, 12).is_turned
    assert file.exists() and not guard_after(ViewGuard("a", file), TURNED, 0, 30).is_turned


def test_a_file_that_cannot_be_read_or_written_gets_a_warning(tmp_path, caplog):
    (file := tmp_path / "a.npz").write_bytes(b"PK\x03\x04 cut off")
    for path, warning in ((file, "cannot be read"), (file / "a.npz", "cannot be kept")):
        guard = guard_after(ViewGuard("a", path), view_of(STREET), 0, 12)
        assert guard_after(guard, TURNED, 12, 50).is_turned and warning in caplog.text
