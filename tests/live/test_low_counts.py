"""A count that may be low says so in `watch`. At this threshold every query finds a head."""

import csv
import json

import pytest
from playwright.sync_api import expect, sync_playwright

from edgecount.runtime.results import MAY_BE_LOW
from harness.clips import BLACK, SCENE, write_clip, write_site
from harness.services import HOST, Watcher, fetch, find_program, free_port

THRESHOLD = 1e-9
SIZE = (64, 64)
RELEASED_CSV = (
    "time,position,camera,class,status,reason,count,smoothed,zones,alerts\n"
    "2026-01-01T00:00:00.000+00:00,0.0,full,people,ok,,3,3,,\n"
)


def test_the_reading_says_so_and_the_csv_keeps_its_columns(edgecount, crowd, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [SCENE.resize(SIZE), BLACK.resize(SIZE)])
    (table := tmp_path / "counts.csv").write_text(RELEASED_CSV)
    cameras = [
        {"name": "full", "source": clip, "threshold": THRESHOLD},
        {"name": "usual", "source": clip},
    ]
    site = write_site(tmp_path, crowd, cameras, outputs={"csv": table})
    outcome = edgecount("watch", "--config", site, "--format", "jsonl")
    found = {(r["camera"], r["status"]): (r["may_be_low"], r["reason"]) for r in outcome.lines}
    assert found["full", "ok"] == (True, MAY_BE_LOW) and found["usual", "ok"] == (False, None)
    assert found["full", "unavailable"][0] is None and "may be low" not in outcome.err
    rows = csv.DictReader(table.read_text().splitlines())
    reasons = [row["reason"] for row in rows if (row["camera"], row["status"]) == ("full", "ok")]
    assert reasons == ["", MAY_BE_LOW]


@pytest.mark.needs("chromium")
def test_the_page_shows_the_doubt_beside_the_count(crowd, mjpeg):
    port, mjpeg.picture = free_port(), SCENE.resize(SIZE)
    options = ("--port", port, "--rate", 1, "--threshold", THRESHOLD)
    with Watcher(crowd, mjpeg.url, *options) as watcher, sync_playwright() as playwright:
        count = watcher.next_line(status="ok")["count"]
        assert json.loads(fetch(port, "/state")[1])["panels"][0]["reading"]["may_be_low"]
        assert fetch(port, "/health")[0] == 200
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=quiet)
        (page := browser.new_page()).goto(f"http://{HOST}:{port}/")
        expect(page.locator(".count")).to_have_text(str(count))
        expect(page.get_by_text(MAY_BE_LOW).locator("visible=true")).to_have_class("doubt")
        mjpeg.picture = BLACK.resize(SIZE)
        expect(page.locator(".doubt")).to_be_hidden()
