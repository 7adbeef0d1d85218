import time
from datetime import datetime

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from harness.clips import write_site
from harness.services import HOST, Watcher, eventually, fetch, free_port

NAME = '<img src=x onerror="alert(1)"> \\ "door"'
TOKEN = "a+token/of-some-length="


def test_without_a_token_only_loopback_names_are_answered(edgecount, crowd, mjpeg):
    port = free_port()
    with Watcher(crowd, mjpeg.url, "--port", port, "--rate", 1) as watcher:
        watcher.next_line(status="ok")
        assert fetch(port, "/frame/0.jpg")[0] == 200
        assert fetch(port, "/frame/0.jpg", Host=f"rebound.example:{port}")[0] == 403
        edgecount("watch", crowd, mjpeg.url, "--port", port).assert_refused(port, "in use")


@pytest.mark.needs("chromium")
def test_the_page_and_the_metrics_behind_a_token(crowd, mjpeg, tmp_path, page):
    port, camera = free_port(), {"name": NAME, "source": mjpeg.url, "rate": 1}
    site = write_site(tmp_path, crowd, [camera], web={"port": port, "token": "${TOKEN}"})
    with Watcher("--config", site, TOKEN=TOKEN) as watcher:
        reading = watcher.next_line(status="ok")
        count = reading["count"]
        for path in (
            "/",
            "/?token=wrong",
            "/state",
            "/frame/0.jpg",
            "/view/0",
            "/history.csv",
            "/metrics",
        ):
            assert fetch(port, path, Authorization="Bearer wrong")[0] == 401
        assert (fetch(port, "/health")[0], fetch(port, "/health?need=2")[0]) == (200, 503)
        text = fetch(port, "/metrics", Authorization=f"Bearer {TOKEN}")[1]
        families = {family.name: family.samples for family in text_string_to_metric_families(text)}
        assert [(s.labels["camera"], s.value) for s in families["edgecount_count"]] == [
            (NAME, count)
        ]
        # The newest frame is no older than one that has been counted, however slow the machine.
        counted_age = time.time() - datetime.fromisoformat(reading["time"]).timestamp()
        assert 0 <= families["edgecount_frame_age_seconds"][0].value <= counted_age
        assert {"prepare", "count"} <= {
            s.labels["stage"] for s in families["edgecount_stage_seconds"]
        }

        page.goto(f"http://{HOST}:{port}/?token={TOKEN}")
        expect(page.locator(".count")).to_have_text(str(count))
        eventually(
            lambda: page.locator(".panel img").evaluate("image => image.naturalWidth") == 256
        )
        assert TOKEN not in page.url
        watcher.terminate()
    assert TOKEN not in "".join(watcher.log)
