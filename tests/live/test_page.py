"""The live page in Chromium, at a desktop's and at a phone's width."""

import csv
import json
import re
import time
from datetime import datetime, timedelta
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

from edgecount.analytics.turning import GRID
from edgecount.live.history.database import HEAT_SHAPE, Bucket, Database, Heat, Series
from edgecount.live.site_file import read_site
from edgecount.live.view_guard import view_file
from harness.clips import BLACK, write_site
from harness.screens import DESKTOP, LANDSCAPE, PHONE, check_fit, on_each_screen
from harness.services import HOST, Subscriber, Watcher, broker, eventually, fetch, free_port
from harness.walkers import DOOR, frame_of
from harness.web_cameras import web_server

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.usefixtures("own_cache")]

NAME = '<img src=x onerror="alert(1)"> \\ "door"'
TOKEN = "a&token #of+some%length"
PEOPLE = [(0.15, 0.3), (0.3, 0.55), (0.8, 0.4)]
BACK_DOOR = DOOR | {"name": "back", "points": [[0.9, 0], [0.9, 1]]}
ZONES = [
    {"name": "2", "polygon": [[0, 0.1], [0.4, 0.1], [0.4, 1], [0, 1]]},
    {"name": "1", "polygon": [[0.6, 0.2], [1, 0.2], [1, 0.9], [0.6, 0.9]]},
    {"name": "zone 1", "polygon": [[0.42, 0.7], [0.58, 0.7], [0.58, 1]]},
]


@pytest.fixture(autouse=True)
def at_noon():
    """The test, `watch` and the browser are in a time zone where no day is about to end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", f"Etc/GMT{time.gmtime().tm_hour - 12:+d}")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(autouse=True)
def people_in_view(page, mjpeg):
    page.set_viewport_size(DESKTOP)
    mjpeg.picture = frame_of(PEOPLE)


def test_alerts_zones_ages_and_outages(page, mjpeg, tmp_path):
    port = free_port()
    plain = {"source": mjpeg.url, "rate": 2}
    names = ("low stock", "nearly sold out of everything", "order more from the warehouse")
    low = [{"name": name, "below": 9, "hold": 0} for name in names]
    cameras = [plain | {"name": NAME, "zones": ZONES}, plain | {"name": "shelf", "alerts": low}]
    site = write_site(tmp_path, "people", cameras, web={"port": port})
    first = page.locator(".panel").first
    header = page.locator("header")
    with Watcher("--config", site) as watcher:
        zones = watcher.next_line(30, camera=NAME, status="ok")["zones"]
        page.goto(f"http://{HOST}:{port}/")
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
        expect(first.locator(".readout")).to_contain_text(": people ")
        for size in on_each_screen(page):
            check_fit(page, "counting")
            box = first.locator(".picture").bounding_box()
            assert box["width"] > min(0.85 * size["width"], 850)
            assert header.bounding_box()["height"] < 0.1 * size["height"]
            page.evaluate("scrollTo(0, 2000)")
            expect(header.get_by_text("low stock (shelf)")).to_be_in_viewport()
            page.evaluate("scrollTo(0, 0)")
        page.get_by_role("button", name="2 more").click()
        expect(header.get_by_text(names[2])).to_be_in_viewport()
        page.get_by_role("button", name="Fewer").click()

        page.route("**/view/*", lambda route: route.abort())
        expect(first.locator(".reason")).to_contain_text("no new picture for", timeout=9000)
        expect(first.locator(".status")).to_have_text("ok")
        assert first.locator(".picture").bounding_box() == box
        page.unroute("**/view/*")
        expect(first.locator(".reason")).to_be_hidden()

        mjpeg.picture = BLACK
        expect(first.locator(".reason")).to_have_text("the picture is blank")
        expect(first.locator("img")).to_be_hidden()
        expect(header).to_contain_text("shelf is unavailable")
        expect(first.locator(".figures")).to_be_hidden()
        watcher.terminate()
        expect(page).to_have_title(re.compile("edgecount does not answer"), timeout=8000)
        expect(first.locator(".figures")).to_contain_text("stopped at")
        expect(first.locator(".age")).to_contain_text("last count")
        expect(first.locator(".count")).to_have_text("\N{EN DASH}")
        check_fit(page, "stopped")


def test_what_is_drawn_stays_and_is_pasted_to_its_own_camera(page, mjpeg, tmp_path):
    port = free_port()
    site = tmp_path / "site.toml"
    site.write_text(
        f'web.port = {port}\nbundles.a.path = "people"\n[[cameras]]\nname = "a"\nrate = 1\n'
        f'source = "{mjpeg.url}"\n[[cameras.zones]]\n'
        f'name = "zone 1"\npolygon = {ZONES[2]["polygon"]}\n'
        f'[[cameras]]\nname = "b"\nrate = 1\nsource = "{mjpeg.url}"\n'
        '[[cameras.lines]]\nname = "door"\npoints = [[0.5, 0], [0.5, 1]]\ninside = [1, 0.5]'
    )
    deleted = {"camera": "a", "class": "people", "line": "line 1", "in": 70, "out": 60}
    (tmp_path / "site.totals.json").write_text(json.dumps({"format": 1, "totals": [deleted]}))
    editor = page.locator("dialog")
    text = page.get_by_label("The new shapes as TOML")
    names = editor.get_by_label("Name")

    def draw(kind, *places):
        editor.get_by_role("button", name=kind, exact=True).click()
        expect(editor.locator(".picture")).to_be_in_viewport(ratio=0.99)
        box = editor.locator(".picture").bounding_box()
        assert box["width"] > 0.55 * page.viewport_size["width"]
        for x, y in places:
            page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])

    with Watcher("--config", site) as watcher:
        watcher.next_line(30, camera="a", status="ok")
        assert any("b: lines need 5 counts a second" in line for line in watcher.log)
        for _ in on_each_screen(page, (DESKTOP, PHONE, LANDSCAPE)):
            page.goto(f"http://{HOST}:{port}/")
            expect(page.locator(".too-slow").last).to_contain_text("rate = 1")
            page.get_by_role("button", name="Draw").first.click()
            draw("Zone", (0.1, 0.1), (0.4, 0.4), (0.4, 0.1), (0.1, 0.4), (0.1, 0.1))
            expect(editor.get_by_role("alert")).to_contain_text("crosses itself")
            expect(text).to_have_value("")
            editor.get_by_role("button", name="Remove").click()
            # The last click lies just past the first corner.
            draw("Zone", (0.005, 0.25), (0.4, 0.25), (0.4, 0.75), (0.012, 0.243))
            draw("Zone", (0.6, 0.1), (0.9, 0.1), (0.9, 0.5))
            draw("Line", (0.5, 0.005), (0.5, 0.6), (0.8, 0.5))
            expect(editor.get_by_role("status")).to_contain_text("Crossings will be missed")
            expect(names.last).to_have_value("line 2")
            names.last.fill("line 1")
            expect(editor.get_by_role("status")).to_contain_text("goes on with the stored numbers")
            names.first.fill("zone 3")
            expect(editor.get_by_role("alert")).to_contain_text("two zones are named 'zone 3'")
            names.first.fill("zone 1")
            expect(editor.get_by_role("status")).to_contain_text("'zone 1' replaces the zone")
            names.nth(1).fill(NAME)
            draw("Mask", (0.7, 0.7), (0.9, 0.7), (0.9, 0.9))
            expect(editor.get_by_role("button", name="Done")).to_be_in_viewport()
            editor.get_by_role("button", name="Done").click()
            expect(page.locator(".panel .new")).to_have_count(4)
            page.reload()
            page.get_by_role("button", name="Draw").first.click()
            editor.get_by_role("button", name="Copy").click()
            check_fit(page, "drawing")
            check_pasting(site, page.evaluate("navigator.clipboard.readText()"))
            page.evaluate("localStorage.clear()")


def check_pasting(site, copied):
    pasted = site.with_name("pasted.toml")
    pasted.write_text(site.read_text() + copied)
    camera, last = read_site(pasted).cameras
    assert last == read_site(site).cameras[1]
    assert ([zone.name for zone in camera.zones], len(camera.masks)) == (["zone 1", NAME], 1)
    np.testing.assert_allclose(
        camera.zones[0].polygon, [[0, 0.25], [0.4, 0.25], [0.4, 0.75]], atol=0.006
    )
    (line,) = camera.lines
    np.testing.assert_allclose(
        [*line.points, line.inside], [[0.5, 0], [0.5, 0.6], [0.8, 0.5]], atol=0.006
    )


@pytest.mark.needs("mosquitto")
def test_a_queues_stay_and_a_turned_camera(page, mjpeg, tmp_path):
    port = free_port()
    queue = {"name": "queue", "polygon": [[0.4, 0], [0.6, 0], [0.6, 1], [0.4, 1]], "dwell": True}
    source = {"source": mjpeg.url, "plain_view": True}
    cameras = [
        source | {"name": "till", "rate": 8, "zones": [queue]},
        source | {"name": "aisle", "rate": 1, "lines": [DOOR]},
    ]
    # It was found turned before this start.
    view = view_file(tmp_path / "site.totals.json", "aisle")
    view.parent.mkdir()
    np.savez(view, edges=np.exp(7j * np.random.default_rng(0).random(GRID)), is_turned=True)
    till = page.locator(".panel").first
    aisle = page.locator(".panel").last
    accept = aisle.get_by_role("button", name="Accept the new view")
    mjpeg.picture = frame_of([(0.32, 0.3)])
    with broker(tmp_path) as server, Subscriber(server.port) as seen:
        mqtt = {"host": HOST, "port": server.port, "topic": "s"}
        site = write_site(tmp_path, "people", cameras, web={"port": port}, mqtt=mqtt)
        with Watcher("--config", site) as watcher:
            watcher.next_line(30, camera="till", status="ok", dwell={"queue": None})
            assert "edgecount_dwell_seconds{" not in fetch(port, "/metrics")[1]
            for x in range(33, 68):
                mjpeg.picture = frame_of([(x / 100, 0.3)])
                watcher.next_line(camera="till")
            stay = eventually(lambda: watcher.next_line(camera="till")["dwell"]["queue"])
            metric = f'dwell_seconds{{camera="till",class="people",zone="queue"}} {stay}'
            assert metric in fetch(port, "/metrics")[1]
            eventually(lambda: seen.last["s/till/people/dwell/queue"] == str(stay))
            configs = [json.loads(text) for topic, text in seen.history if "/config" in topic]
            sensor = next(each for each in configs if "/dwell/" in each["state_topic"])
            assert (sensor["name"], sensor["unit_of_measurement"]) == ("people, stay in queue", "s")

            page.goto(f"http://{HOST}:{port}/")
            for _ in on_each_screen(page):
                expect(till.locator(".details")).to_have_text(f"queue: 0, stay {int(stay + 0.5)} s")
                expect(page.locator("header")).to_contain_text("aisle has been turned")
                expect(aisle.locator(".details")).to_contain_text("incomplete")
                expect(aisle.locator(".doubt")).to_contain_text("turned or knocked: turn it back")
                expect(accept).to_be_visible()
                check_fit(page, "turned")
            assert fetch(port, "/health")[0] == 503
            accept.click()
            expect(accept).to_be_hidden()
            assert fetch(port, "/health")[0] == 200


def write_history(path):
    """Yesterday from 8 to 20 o'clock, with an outage at noon and a rush at 15 o'clock.

    A week ago, one came each minute. Today two did, but only from 9 until half past 10.
    The back door was counted all the time: two a minute a week ago, and three today.
    In the five minutes before now, 31 were in view.
    """
    now = datetime.now()
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    count = Series("hall", "people", "count")
    entries = Series("hall", "people", "in", "door")
    minutes = {}

    def at(days, minute):
        return int((today + timedelta(days=days, minutes=minute)).timestamp())

    for minute in (*range(8 * 60, 12 * 60), *range(14 * 60, 20 * 60)):
        mean = 10 + 5 * (minute // 60 % 2)
        is_rush = minute // 60 == 15
        minutes[count, at(-1, minute)] = Bucket(60 * mean, mean + 7, 60)
        minutes[entries, at(-1, minute)] = Bucket(2 + is_rush, 0, 60, doubtful=is_rush)
        minutes[Series("", "people", "space", NAME), at(-1, minute)] = Bucket(240, 6, 60)
    for minute in range(24 * 60):
        minutes[entries, at(-7, minute)] = Bucket(1, 0, 60)
    for minute in range(9 * 60, 10 * 60 + 30):
        minutes[entries, at(0, minute)] = Bucket(2, 0, 60)
    back = Series("hall", "people", "in", "back")
    for minute in range(60 * now.hour + now.minute):
        minutes[back, at(0, minute)] = Bucket(3, 0, 60)
    for minute in range(24 * 60):
        minutes[back, at(-7, minute)] = Bucket(2, 0, 60)
    for minute in range(-5, 0):
        minutes[count, at(0, 60 * now.hour + now.minute + minute)] = Bucket(60 * 31, 31, 60)
    y, x = np.indices(HEAT_SHAPE)
    heat = Heat(1, np.exp(-((x - 8) ** 2 + (y - 9) ** 2) / 20).astype(np.float32))
    Database(path, 400, 100).add(minutes, {(count, at(-1, 600) // 3600 * 3600): heat})
    return f"{today - timedelta(1):%Y-%m-%d}"


def test_a_shop_today_and_yesterday(page, mjpeg, tmp_path):
    yesterday = write_history(tmp_path / "history.db")
    occupancy = {"inside": 12, "today": {"in": 180, "out": 168}, "last_day": {"imbalance": 3}}
    stored = {"space": NAME, "class": "people", "occupancy": occupancy}
    totals = {"format": 1, "totals": [], "spaces": [stored]}
    (tmp_path / "site.totals.json").write_text(json.dumps(totals))
    port = free_port()
    site = write_site(
        tmp_path,
        "people",
        [{"name": "hall", "source": mjpeg.url, "rate": 5, "lines": [DOOR, BACK_DOOR]}],
        spaces=[
            {
                "name": NAME,
                "lines": ["hall/door"],
                "alerts": [{"name": "full", "above": 40, "hold": 0}],
            },
            {"name": "yard", "lines": ["hall/back"]},
        ],
        web={"port": port},
        outputs={"history": "history.db"},
    )
    card = page.locator(".card").first
    yard = page.locator(".card").last
    panel = page.locator(".panel")

    with Watcher("--config", site) as watcher:
        watcher.next_line(30, status="ok")
        inside = 12
        for _ in on_each_screen(page):
            page.goto(f"http://{HOST}:{port}/")
            expect(card.locator("h2")).to_have_text(NAME)
            expect(card.locator(".inside")).to_have_text(str(inside))
            check_visitors(card, yard)
            expect(panel.locator(".details")).to_contain_text("door: 0 in, 0 out")
            # From before the start.
            expect(panel.locator(".readout")).to_have_text(re.compile("Highest: .*: people 31$"))
            check_fit(page, "shop")

            inside += 29
            card.get_by_role("button", name="Correct").click()
            card.get_by_label("Really inside now").fill(str(inside))
            check_fit(page, "correcting")
            card.get_by_role("button", name="Set").click()
            expect(card.locator(".inside")).to_have_text(str(inside))
            imbalance = f"imbalance \N{MINUS SIGN}{inside - 12}. Last day"
            expect(card.locator(".balance")).to_contain_text(imbalance)
            expect(page).to_have_title(re.compile("ALERT: full"))
            card.get_by_label("Earlier").click()
            expect(card.locator(".figures")).to_contain_text("mean 4, peak 6")
            check_charts(page, panel, yesterday)


def check_visitors(card, yard):
    expect(card.locator(".visitors")).to_have_text("180")
    # The hours in which nobody counted are no hours without visitors.
    expect(card.locator(".change")).to_have_text("+100%")
    expect(card.locator(".before")).to_have_text(
        re.compile(r"^120 against 60 last \w+, in the 1 h")
    )
    for number in (".inside", ".visitors", ".change"):
        expect(card.locator(number)).to_be_in_viewport()
    card.locator(".visitors-chart .chart").press("ArrowRight")
    at_ten = re.compile(r"^10:00.*: today 60.*, last \w+ 60$")
    expect(card.locator(".visitors-chart .readout")).to_have_text(at_ten)

    expect(yard.locator(".change")).to_have_text(re.compile(r"^\+(49|50)%$"))
    expect(yard.locator(".before")).to_have_text(re.compile(r"^\d+ last \w+ by this time"))
    # It is new today, and its door is not.
    assert int(yard.locator(".visitors").inner_text()) >= 3 * 60 * 12
    last_week = int(yard.locator(".before").inner_text().split()[0])
    assert last_week / 2 == pytest.approx(60 * datetime.now().hour + datetime.now().minute, abs=2)


def check_charts(page, panel, yesterday):
    def download():
        with page.expect_download() as downloading:
            panel.get_by_role("button", name="Download").click()
        file = downloading.value
        return file.suggested_filename, list(csv.DictReader(file.path().read_text().splitlines()))

    panel.get_by_role("button", name="Day").click()
    panel.get_by_label("Earlier").click()
    expect(panel.locator(".figures")).to_have_text("mean 12.5, peak 22; 42% of the time counted")
    assert panel.locator("path.means").get_attribute("d").count("M") == 2
    expect(panel.locator(".legend li")).to_have_text(["mean", "peak", "not counted"])
    expect(panel.locator("text.value")).to_have_text(["0", "10", "20", "30"])
    expect(panel.locator("text.time")).to_contain_text(["6:00", "12:00"])
    panel.get_by_label("Heat map").check()
    expect(panel.locator(".heat")).to_be_visible()
    panel.get_by_text("Download as CSV").click()
    name, rows = download()
    assert name == f"hall_{yesterday}_by-hour.csv"
    assert [row["mean"] for row in rows[11:15]] == ["15.0", "", "", "10.0"]
    check_fit(page, "yesterday")

    panel.get_by_label("What to chart").select_option(label="door: in")
    busiest = re.compile(r"Highest: (3|15):00.*: in 180 \(doubtful\)")
    expect(panel.locator(".readout")).to_have_text(busiest)
    panel.locator(".chart").press("ArrowLeft")
    panel.get_by_role("button", name="Hour").click()
    expect(panel.locator(".figures")).to_have_text("120 in; 100% of the time counted")
    name, rows = download()
    assert name == f"hall_{yesterday}T1400_to_{yesterday}T1500_by-minute.csv"
    entries = [row["crossings"] for row in rows if (row["kind"], row["name"]) == ("in", "door")]
    assert entries == ["2"] * 60
    for start, cause in (
        ("2020-01-01T00:00", "at most 34 days"),
        ("2999-01-01T00:00", "must end after"),
    ):
        panel.get_by_label("From").fill(start)
        panel.get_by_role("button", name="Download").click()
        expect(panel.get_by_role("alert")).to_contain_text(cause)
    panel.get_by_role("button", name="Week").click()
    expect(panel.locator(".figures")).to_contain_text("1440 in")
    check_fit(page, "week")


def test_two_instances_keep_their_own_logins_and_one_may_be_embedded(page, mjpeg, tmp_path):
    ports = {"a": free_port(), "b": free_port()}

    def instance(name, **web):
        (tmp_path / name).mkdir(exist_ok=True)
        camera = {"name": name, "source": mjpeg.url, "rate": 1}
        web |= {"port": ports[name], "token": TOKEN + name}
        return Watcher("--config", write_site(tmp_path / name, "people", [camera], web=web))

    def log_in(token):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Open").click()

    def dashboard(request):
        addresses = (f"embedded#{quote(TOKEN)}a", "embedded#wrong")
        frames = [
            f'<iframe src="http://{HOST}:{ports["a"]}/{each}"></iframe>' for each in addresses
        ]
        request.begin({"Content-Type": "text/html"})
        request.wfile.write("".join(frames).encode())

    with web_server(dashboard) as origin, instance("a", embed_in=[origin]) as a, instance("b") as b:
        for name, watcher, _ in zip("ab", (a, b), on_each_screen(page), strict=True):
            watcher.next_line(30, status="ok")
            page.goto(f"http://{HOST}:{ports[name]}/")
            log_in(TOKEN)
            expect(page.get_by_role("alert")).to_have_text("That is not the token.")
            check_fit(page, "login")
            log_in(TOKEN + name)
            expect(page.locator("h2")).to_have_text(name)
        page.goto(f"http://{HOST}:{ports['a']}/")
        expect(page.locator("h2")).to_have_text("a")
        page.context.clear_cookies()
        expect(page.get_by_label("Token")).to_be_visible()

        frames = page.locator("iframe")
        for _ in on_each_screen(page):
            page.goto(origin)
            expect(frames.first.content_frame.locator("h2")).to_have_text("a")
            refused = frames.last.content_frame.locator("#summary")
            expect(refused).to_have_text("the token is refused")
        # Its own origin needs no setting.
        page.goto(f"http://{HOST}:{ports['b']}/?token={quote(TOKEN)}b")
        page.evaluate(
            "document.body.append(Object.assign(document.createElement('iframe'), {src: '/'}))"
        )
        expect(frames.content_frame.locator("h2")).to_have_text("b")
        assert fetch(ports["b"], "/embedded")[0] == fetch(ports["a"], "/state")[0] == 401
