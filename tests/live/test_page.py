"""The live page in Chromium, at a desktop's and at a phone's width."""

import csv
import os
import re
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import tomli
from playwright.sync_api import expect

from edgecount.live.history.database import HEAT_SHAPE, Bucket, Database, Heat, Series
from edgecount.live.site_file import read_site
from harness.clips import BLACK, write_site
from harness.services import HOST, Watcher, eventually, free_port
from harness.walkers import DOOR, frame_of

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.usefixtures("own_cache")]

NAME = '<img src=x onerror="alert(1)"> \\ "door"'
TOKEN = "a&token #of+some%length"
PEOPLE = [(0.15, 0.3), (0.3, 0.55), (0.8, 0.4)]
ZONES = [
    {"name": "2", "polygon": [[0, 0.1], [0.4, 0.1], [0.4, 1], [0, 1]]},
    {"name": "1", "polygon": [[0.6, 0.2], [1, 0.2], [1, 0.9], [0.6, 0.9]]},
    {"name": "zone 1", "polygon": [[0.42, 0.7], [0.58, 0.7], [0.58, 1]]},
]


@pytest.fixture(params=[(1920, 1000), (390, 760)], ids=["desktop", "phone"])
def screen(request, page, mjpeg):
    """Returns a function that saves a screenshot, if EDGECOUNT_SCREENSHOTS names a folder."""
    page.set_viewport_size(dict(zip(("width", "height"), request.param, strict=True)))
    mjpeg.picture = frame_of(PEOPLE)

    def shoot(name):
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        if folder := os.environ.get("EDGECOUNT_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{request.param[0]}.png")

    return shoot


def test_alerts_zones_ages_and_outages(page, screen, mjpeg, tmp_path):
    port, plain = free_port(), {"source": mjpeg.url, "rate": 2}
    low = [{"name": "low stock", "below": 9, "hold": 0}]
    cameras = [plain | {"name": NAME, "zones": ZONES}, plain | {"name": "shelf", "alerts": low}]
    with Watcher(
        "--config", write_site(tmp_path, "people", cameras, web={"port": port})
    ) as watcher:
        zones = watcher.next_line(camera=NAME, status="ok")["zones"]
        page.goto(f"http://{HOST}:{port}/")
        first, width = page.locator(".panel").first, page.viewport_size["width"]
        expect(first.locator("h2")).to_have_text(NAME)
        expect(page).to_have_title(re.compile(r"ALERT: low stock \(shelf\)"))
        expect(first.locator(".class")).to_have_text("people in all zones together")
        expect(first.locator(".names span")).to_have_text(["2", "1", "zone 1"])
        expect(first.locator(".details li")).to_have_text(
            [f"{k}: {round(n, 1):g}" for k, n in zones.items()]
        )
        expect(first.locator(".age")).to_have_text(re.compile(r"^[0-2] s ago$"))
        expect(first.locator(".dots")).to_have_attribute("d", re.compile(r"^(M[^M]+){3}$"))
        expect(first.locator(".dots")).to_have_css("stroke-width", "9px")
        box = first.locator(".picture").bounding_box()
        assert box["width"] > min(0.85 * width, 850)
        screen("counting")
        page.mouse.wheel(0, 2000)
        expect(page.locator("header").get_by_text("low stock (shelf)")).to_be_in_viewport()
        page.mouse.wheel(0, -2000)

        page.route("**/view/*", lambda route: route.abort())
        expect(first.locator(".reason")).to_contain_text("no new picture for", timeout=9000)
        expect(first.locator(".status")).to_have_text("ok")
        assert first.locator(".picture").bounding_box() == box
        screen("stuck")
        page.unroute("**/view/*")
        expect(first.locator(".reason")).to_be_hidden()

        mjpeg.picture = BLACK
        expect(first.locator(".reason")).to_have_text("the picture is blank")
        expect(first.locator("img")).to_be_hidden()
        expect(page.locator("header")).to_contain_text("shelf is unavailable")
        expect(first.locator(".until")).to_have_text("now")
        watcher.terminate()
        expect(page).to_have_title(re.compile("edgecount does not answer"), timeout=8000)
        expect(first.locator(".until")).to_contain_text("stopped at")
        expect(first.locator(".age")).to_contain_text("last count")
        expect(first.locator(".count")).to_have_text("\N{EN DASH}")
        screen("stopped")


def test_what_is_drawn_stays_and_starts_watch(page, screen, mjpeg, tmp_path):
    port, site = free_port(), tmp_path / "site.toml"
    site.write_text(
        f'web.port = {port}\nbundles.a.path = "people"\n[[cameras]]\nname = "a"\nrate = 2\n'
        f'source = "{mjpeg.url}"\n[[cameras.zones]]\n'
        f'name = "zone 1"\npolygon = {ZONES[2]["polygon"]}\n'
    )
    editor, text = page.locator("dialog"), page.get_by_label("The new shapes as TOML")

    def draw(kind, *places):
        editor.get_by_role("button", name=kind, exact=True).click()
        expect(editor.locator(".picture")).to_be_in_viewport(ratio=0.99)
        box = editor.locator(".picture").bounding_box()
        for x, y in places:
            page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])

    with Watcher("--config", site) as watcher:
        watcher.next_line(status="ok")
        page.goto(f"http://{HOST}:{port}/")
        page.get_by_role("button", name="Draw").click()
        draw("Zone", (0.1, 0.1), (0.4, 0.4), (0.4, 0.1), (0.1, 0.4), (0.1, 0.1))
        expect(editor.get_by_role("alert")).to_contain_text("crosses itself")
        expect(text).to_have_value("")
        editor.get_by_role("button", name="Remove").click()
        # The last click lies just past the first corner.
        draw("Zone", (0.005, 0.25), (0.4, 0.25), (0.4, 0.75), (0.012, 0.243))
        draw("Zone", (0.6, 0.1), (0.9, 0.1), (0.9, 0.5))
        draw("Line", (0.5, 0.005), (0.5, 0.6), (0.8, 0.5))
        editor.get_by_label("Name").first.fill("zone 1")
        expect(text).to_have_value(re.compile("replaces = true"))
        editor.get_by_label("Name").first.fill(NAME)
        draw("Mask", (0.7, 0.7), (0.9, 0.7), (0.9, 0.9))
        editor.get_by_role("button", name="Done").click()
        expect(page.locator(".panel .new")).to_have_count(4)
        page.reload()
        page.get_by_role("button", name="Draw").click()
        editor.get_by_role("button", name="Copy").click()
        screen("drawing")
        copied = page.evaluate("navigator.clipboard.readText()")
    site.write_text(site.read_text() + copied)
    (camera,) = read_site(site).cameras
    assert [zone.name for zone in camera.zones] == ["zone 1", NAME, "zone 3"] and len(
        camera.masks
    ) == 1
    np.testing.assert_allclose(
        camera.zones[1].polygon, [[0, 0.25], [0.4, 0.25], [0.4, 0.75]], atol=0.006
    )
    (line,) = tomli.loads(copied)["cameras"]["lines"]
    np.testing.assert_allclose(
        [*line["points"], line["inside"]], [[0.5, 0], [0.5, 0.6], [0.8, 0.5]], atol=0.006
    )


def write_yesterday(path):
    """From 8 to 20 o'clock, with an outage at noon."""
    today = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    start, count = int(today) - 86_400, Series("hall", "people", "count")
    minutes = {}
    for minute in (*range(8 * 60, 12 * 60), *range(14 * 60, 20 * 60)):
        mean, when = 10 + 5 * (minute // 60 % 2), start + 60 * minute
        minutes[count, when] = Bucket(60 * mean, mean + 7, 60)
        minutes[Series("hall", "people", "in", "door"), when] = Bucket(2, 0, 60)
    y, x = np.indices(HEAT_SHAPE)
    database = Database(path, 400, 100)
    heat = Heat(1, np.exp(-((x - 8) ** 2 + (y - 9) ** 2) / 20).astype(np.float32))
    database.add(minutes, {(count, start // 3600 * 3600 + 36_000): heat})


def test_yesterday(page, screen, mjpeg, tmp_path):
    write_yesterday(tmp_path / "history.db")
    port, camera = free_port(), {"name": "hall", "source": mjpeg.url, "rate": 4, "lines": [DOOR]}
    site = write_site(
        tmp_path, "people", [camera], web={"port": port}, outputs={"history": "history.db"}
    )
    figures = page.locator(".figures")
    with Watcher("--config", site) as watcher:
        watcher.next_line(status="ok")
        page.goto(f"http://{HOST}:{port}/")
        expect(page.locator(".details")).to_contain_text("door: 0 in, 0 out")
        page.get_by_role("button", name="Day").click()
        page.get_by_label("Earlier").click()
        expect(figures).to_have_text("mean 12.5, peak 22; 42% of the time counted")
        assert page.locator(".means").get_attribute("d").count("M") == 2
        page.get_by_label("Heat map").check()
        expect(page.locator(".heat")).to_be_visible()
        page.get_by_text("Download as CSV").click()
        screen("yesterday")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
        assert [row["mean"] for row in rows[11:15]] == ["15.0", "", "", "10.0"]
        page.get_by_role("button", name="Week").click()
        page.get_by_label("What to chart").select_option(label="door: in")
        expect(figures).to_contain_text("1200 in")
        screen("week")

        def has_the_present_hour():
            page.get_by_role("button", name="Hour").click()
            time.sleep(0.2)
            return "0 in" in figures.inner_text()

        eventually(has_the_present_hour)


def test_two_instances_keep_their_own_logins(page, screen, mjpeg, tmp_path):
    def instance(name, port, token):
        (tmp_path / name).mkdir(exist_ok=True)
        camera, web = {"name": name, "source": mjpeg.url, "rate": 1}, {"port": port, "token": token}
        return Watcher("--config", write_site(tmp_path / name, "people", [camera], web=web))

    def log_in(token):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Open").click()

    ports = {"a": free_port(), "b": free_port()}
    with (
        instance("a", ports["a"], TOKEN + "a") as first,
        instance("b", ports["b"], TOKEN + "b") as second,
    ):
        for name, watcher in (("a", first), ("b", second)):
            watcher.next_line(status="ok")
            page.goto(f"http://{HOST}:{ports[name]}/")
            log_in(TOKEN)
            expect(page.get_by_role("alert")).to_have_text("That is not the token.")
            screen("login")
            log_in(TOKEN + name)
            expect(page.locator("h2")).to_have_text(name)
        page.goto(f"http://{HOST}:{ports['a']}/")
        expect(page.locator("h2")).to_have_text("a")
        page.context.clear_cookies()
        expect(page.get_by_label("Token")).to_be_visible()
