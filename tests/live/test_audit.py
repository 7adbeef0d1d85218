"""`edgecount audit`, on figures whose paths are known."""

import base64
import io
import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from edgecount.analytics.crossings import Crossing
from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.settings import Line
from edgecount.analytics.tracker import Tracks
from edgecount.live.audit import findings, run, traffic
from edgecount.live.audit.advice import advice_for
from edgecount.live.audit.page import as_percent
from edgecount.live.audit.totals import LineTotals, accuracy
from harness.clips import BLACK, SCENE, damaged_copy, write_clip, write_site
from harness.screens import check_fit, on_each_screen
from harness.services import HOST, free_port
from harness.walkers import DOOR, PASSING, walking_clip
from harness.web_cameras import web_server
from tests.live.test_history import READING

pytestmark = pytest.mark.usefixtures("own_cache")

NAME = '<img src=x onerror="alert(1)"> a=b/c'
CORNER = {"name": NAME, "points": [[0.965, 0.5], [0.965, 1]], "inside": [1, 0.7]}
FRAME = (1000, 500)
HEAD = 20.0


@pytest.fixture
def passing(once):
    return once("passing.mp4", lambda file: walking_clip(file, PASSING, 4))


@pytest.fixture
def audit(edgecount, tmp_path):
    """On a live site whose secrets are not at hand, and whose outputs must stay untouched."""
    live = {"source": f"rtsp://a:${{UNSET}}@{HOST}/", "options": {"user_agent": "${UNSET}"}}
    site = write_site(
        tmp_path,
        "people",
        [
            live | {"name": "front", "lines": [DOOR, CORNER], "plain_view": True},
            live | {"name": "back", "lines": [DOOR]},
            live | {"name": "shelf"},
        ],
        spaces=[{"name": "shop", "lines": ["front/door", "back/door"]}],
        outputs={"events": "events.jsonl", "history": "history.db", "jsonl": "counts.jsonl"},
        webhooks=[{"url": f"http://{HOST}/${{UNSET}}", "events": ["crossing"]}],
        web={"port": free_port(), "token": "${UNSET}"},
    )

    def run_audit(recording, *options, camera="front", output=tmp_path / "audit.html"):
        named = ["--camera", camera] if camera else []
        return edgecount("audit", recording, "--config", site, "--output", output, *named, *options)

    return run_audit


def pictures_in(html):
    encoded = re.findall(r'src="data:image/jpeg;base64,([^"]+)" alt="The crossing"', html)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in encoded]


def test_it_gives_the_crossings_of_watch_and_stores_nothing(audit, edgecount, passing, tmp_path):
    stored = {"camera": "front", "class": "people", "line": "door", "in": 70, "out": 60}
    (tmp_path / "site.totals.json").write_text(json.dumps({"format": 1, "totals": [stored]}))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = audit(passing, "--truth", "door=3/1", "--truth", f"{NAME}=0/0")
    assert outcome.status == 0
    assert re.search(r"door +2 +1 +3 +1 +75%", outcome.out)
    assert f"{NAME}: It is near the picture's edge" in outcome.out
    assert f"{NAME}: Few tracks reach it: 0 of the 3" in outcome.out
    assert "door:" not in outcome.out and "Incomplete" not in outcome.out
    html = (tmp_path / "audit.html").read_text()
    (tmp_path / "audit.html").unlink()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert str(passing.parent) not in html

    camera = {"name": "front", "source": passing, "lines": [DOOR, CORNER], "plain_view": True}
    edgecount(
        "watch", "--config", write_site(tmp_path, "people", [camera], outputs={"events": "e.jsonl"})
    )
    events = map(json.loads, (tmp_path / "e.jsonl").read_text().splitlines())
    watched = sorted((event["position"], event["direction"]) for event in events)
    listed = re.findall(r"<time>0:([\d.]+)</time><b>(in|out) #", html)
    assert [way for _, way in listed] == [way for _, way in watched]
    assert [float(time) for time, _ in listed] == pytest.approx([t for t, _ in watched], abs=0.051)

    # Each shows the moment at which a figure's blue shirt is on the line, and not a later one.
    pictures = pictures_in(html)
    assert len(pictures) == 3
    for picture in pictures:
        red, _, blue = picture.astype(int).transpose(2, 0, 1)
        is_shirt = blue - red > 60
        assert is_shirt[:, 110:116].any() and is_shirt[:, 124:130].any()


@pytest.mark.needs("chromium")
def test_the_page_at_both_widths(audit, passing, tmp_path, page):
    damaged = damaged_copy(passing, tmp_path / "${A} <b>.mkv", key_frame=3)
    outcome = audit(damaged, "--truth", "door=2/2")
    assert outcome.status == 1
    assert "Incomplete: frames were not counted: the frame is damaged" in outcome.out
    html = (tmp_path / "audit.html").read_bytes()

    def answer(request):
        request.begin({"Content-Type": "text/html"})
        request.wfile.write(html)

    door = page.locator(".result").first
    crossings = page.locator(".crossings").first
    with web_server(answer, heard=(heard := [])) as origin:
        for _ in on_each_screen(page):
            page.goto(origin)
            expect(page.locator("header")).to_contain_text("${A} <b>.mkv")
            expect(page.locator(".result h2")).to_have_text(["door", NAME])
            expect(door.locator("strong")).to_have_text(["2", "1", "75%"])
            expect(door.locator("strong").last).to_be_in_viewport()
            expect(door).to_contain_text("1 under the tally of 2")
            expect(door).to_contain_text("marked as incomplete")
            expect(page.locator(".marks li").first).to_contain_text("First at 0:03.0")
            expect(page.locator(".advice")).to_contain_text("near the picture's edge")
            expect(page.locator(".track")).to_have_count(3)
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
            check_fit(page, "audit")
            crossings.get_by_label("out").check()
            expect(crossings.locator("b:visible")).to_have_text(["out #1"])
    assert {line.split()[1] for line in heard} <= {b"/", b"/favicon.ico"}


def test_a_long_recording_gives_a_bounded_file(audit, passing, tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "MOST_LISTED", 2)
    monkeypatch.setattr(run, "MOST_PICTURES", 1)
    monkeypatch.setattr(traffic, "MOST_PATHS", 2)
    assert re.search(r"door +2 +1 +- +- +-", audit(passing).out)
    html = unescape((tmp_path / "audit.html").read_text())
    assert (len(pictures_in(html)), html.count("<time>"), html.count('"track"')) == (1, 2, 2)
    for words in ("first 2 of 3 are listed", "1 of these 2 have a picture", "2 of the 3 moving"):
        assert words in html


def test_several_classes_share_their_frames_and_add_up():
    found = findings.Findings([Line(**DOOR)])
    for position in (1.0, 2.0):
        for name, entered in (("cars", 2), ("vans", 5)):
            totals = {"door": {"in": entered, "out": 1}}
            told = {"position": position, "crossings": (Crossing("door", "in", 0.25),)}
            found.offer(replace(READING, class_name=name, lines=totals, **told), None)
    assert (found.frames, found.totals("door")) == (2, LineTotals(7, 2))
    assert [each.position for each in found.passages] == [0.75, 0.75, 1.75, 1.75]


@pytest.mark.parametrize(
    ("options", "camera", "cause"),
    [
        ([], "side", "it has: front, back, shelf"),
        ([], None, "--camera whose recording it is: front, back"),
        ([], "shelf", "no line to audit"),
        (["--truth", "door=10"], "front", "as in door=10/13"),
        (["--truth", "door=-1/2"], "front", "as in door=10/13"),
        (["--truth", f"rtsp://a:s3cr3t@{HOST}/?b=1/2"], "back", "the camera's lines: door"),
        (["--truth", "door=1/2", "--truth", "door = 3 / 4"], "back", "twice"),
    ],
)
def test_wrong_usage_is_refused(audit, passing, options, camera, cause):
    outcome = audit(passing, *options, camera=camera)
    outcome.assert_refused(cause, status=2)
    assert "s3cr3t" not in outcome.err


def test_what_cannot_be_played_or_written_leaves_an_earlier_audit(audit, passing, tmp_path):
    (tmp_path / "audit.html").write_text("earlier")
    (tmp_path / "notes.mp4").write_text("no video")
    SCENE.save(tmp_path / "photo.jpg")
    write_clip(tmp_path / "black.mp4", [BLACK] * 2)
    (tmp_path / "empty").mkdir()
    causes = {
        "missing.mp4": "no such file",
        "notes.mp4": "no frame of notes.mp4 can be counted",
        "photo.jpg": "a single picture",
        "black.mp4": "the picture is blank",
        "empty": "holds no videos",
    }
    for name, cause in causes.items():
        audit(tmp_path / name).assert_refused(cause)
    audit(passing, output=tmp_path / "site.toml").assert_refused("ends in .html", status=2)
    audit(passing, output=tmp_path / "notes.mp4" / "a.html").assert_refused("cannot be written")
    assert (tmp_path / "audit.html").read_text() == "earlier"


@pytest.mark.parametrize(
    ("counted", "true", "shown"),
    [
        ((10, 13), (10, 13), "100%"),
        ((11, 12), (10, 13), "91%"),
        ((999, 0), (1000, 0), "99%"),
        ((29, 0), (100, 0), "29%"),
        ((9, 9), (1, 1), "0%"),
        ((1, 0), (0, 0), "-"),
    ],
)
def test_errors_in_the_two_directions_do_not_cancel(counted, true, shown):
    assert as_percent(accuracy([(LineTotals(*counted), LineTotals(*true))])) == shown


def advice_on(line, ways):
    """Each way is the first and the last place of one track, in pixels."""
    lines = [Line(**DOOR | line)]
    seen = traffic.Traffic(lines)
    for identity, (first, last) in enumerate(ways):
        for step, place in enumerate([*np.linspace(first, last, 20), last]):
            flags = {"is_new": step == 0, "is_seen": step < 20, "is_ending": step == 20}
            row = flags | {"identities": identity, "places": place, "sizes": HEAD, "is_firm": True}
            unused = dict.fromkeys(Tracks.__dataclass_fields__)
            arrays = {name: np.array([value]) for name, value in row.items()}
            seen.update("a", Tracks(**unused | arrays | {"frame_size": FRAME, "step_s": 0.1}))
    return list(advice_for("door", seen, LineGeometry(lines, FRAME)))


ACROSS = [((100, 300), (900, 300))] * 4


@pytest.mark.parametrize(
    ("line", "ways", "wanted"),
    [
        ({}, ACROSS, []),
        ({}, [((490, 300), (510, 300))], ["Nothing was followed moving"]),
        ({}, ACROSS[:1] + [((100, 100), (100, 400))] * 4, ["1 of the 5 that move"]),
        ({}, ACROSS + [((100, 300), (490, 300))] * 3, ["3 of the 7 tracks that reach it"]),
        ({"points": [[0.5, 0], [0.5, 0.5]]}, ACROSS, ["0 of the 4", "4 tracks pass just beyond"]),
        ({"points": [[0.03, 0], [0.03, 1]]}, [((0, 9), (900, 9))], ["near the picture's edge"]),
    ],
)
def test_advice_names_what_is_wrong_with_a_line(line, ways, wanted):
    advice = advice_on(line, ways)
    assert len(advice) == len(wanted)
    assert all(words in given for words, given in zip(wanted, advice, strict=True))
