import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from edgecount import Counter
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.checks.scenes import generated_scene
from harness.clips import write_clip
from harness.services import HOST, edgecount_server, fetch

pytestmark = pytest.mark.needs("chromium")

SIZE = (256, 192)
TOKEN = "a&token #of+some%length"


def on_screen(page, x, y):
    """While the picture is fitted into the view."""
    box = page.locator("canvas").bounding_box()
    zoom = min(box["width"] / SIZE[0], box["height"] / SIZE[1])
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return middle[0] + (x - SIZE[0] / 2) * zoom, middle[1] + (y - SIZE[1] / 2) * zoom


def test_correcting_points_loses_nothing(page, tmp_path, own_cache, monkeypatch):
    for name in ("9.png", "10 <b>.png"):
        generated_scene(SIZE, len(name)).save(tmp_path / name)
    with Counter("people") as counter:
        suggested = counter.count(tmp_path / "9.png").points[:, :2]
    monkeypatch.setenv("EDGECOUNT_TOKEN", TOKEN)
    state, people = page.locator("#state"), page.locator("#classes button").first
    with edgecount_server("label", "people", tmp_path) as server:
        assert fetch(server.port, "/folder")[0] == 401
        page.goto(f"http://{HOST}:{server.port}/")
        for token in ("wrong", TOKEN):
            expect(page.get_by_role("alert")).to_have_count(int(token == TOKEN))
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
        expect(people).to_have_text(f"people: {len(suggested)}")
        page.mouse.click(*on_screen(page, *map(float, suggested[0])))
        page.get_by_label("New class").fill("<i>Dogs")
        page.keyboard.press("Enter")
        page.mouse.click(*on_screen(page, 3, 3))
        page.get_by_role("button", name="Clear").click()
        expect(page.locator("#classes button").last).to_have_text("<i>dogs: 0")
        page.keyboard.press("z")

        # Zooming keeps the place under the pointer, and a drag adds no point.
        x, y = on_screen(page, 130, 40)
        page.mouse.move(x, y)
        for _ in range(8):
            page.mouse.wheel(0, -100)
        page.mouse.down()
        page.mouse.move(x - 90, y + 30, steps=3)
        page.mouse.up()
        expect(state).to_have_text("draft, not accepted")
        server.kill()
        page.mouse.click(x - 90, y + 30)
        expect(state).to_have_text("not saved yet")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("9.png is not saved")
        assert not list(tmp_path.glob("*.json"))

        server.start()
        page.on("dialog", lambda dialog: dialog.accept())
        page.reload()
        expect(state).to_have_text("draft, not accepted")
        expect(page.locator("#classes button").last).to_have_text("<i>dogs: 2")
        expect(page.locator("#accept")).to_be_enabled()
        page.keyboard.press("Enter")
        expect(page.locator("#progress")).to_have_text("1 of 2 accepted")
        expect(state).to_have_text("suggested")
        expect(page.locator("option:checked")).to_have_text("○ 10 <b>.png")
        page.keyboard.press("ArrowLeft")
        expect(state).to_have_text("accepted")
    assert [path.name for path in tmp_path.glob("*.json")] == ["9.json"]
    saved = {sample.name: sample.points for sample in read_dataset(tmp_path).splits["all"]}
    np.testing.assert_allclose(saved["people"], suggested[1:], atol=0.01)
    np.testing.assert_allclose(saved["<i>dogs"], [(3, 3), (130, 40)], atol=0.6)


def tray(seed):
    """A frame, and the centres of its washers."""
    random = np.random.default_rng(seed)
    picture = Image.new("RGB", SIZE, (70, 80, 90))
    pen = ImageDraw.Draw(picture)
    for x in range(5, SIZE[0], 32):
        pen.line((x, 0, x, SIZE[1]), (30, 35, 40), 3)
    cells = random.permutation(np.mgrid[24:240:35, 24:180:35].reshape(2, -1).T)
    centres = cells[: 6 + 3 * (seed % 4)] + random.integers(-6, 7, (6 + 3 * (seed % 4), 2))
    for x, y in centres:
        pen.ellipse((x - 8, y - 8, x + 8, y + 8), (250, 200, 40), (120, 60, 0), 2)
    return picture, centres.tolist()


@pytest.mark.slow
def test_from_a_video_to_a_count(page, edgecount, tmp_path, own_cache):
    pictures, centres = zip(*map(tray, range(6)), strict=True)
    clip, site = write_clip(tmp_path / "a.mp4", pictures, fps=1), tmp_path / "site"
    assert (
        "Saved 6" in edgecount("capture", clip, "--output", site, "--frames", 6, "--plain-view").out
    )
    with edgecount_server("label", "people", site, "--class", "washers") as server:
        page.goto(f"http://{HOST}:{server.port}/")
        for done, own in enumerate(centres, 1):
            expect(page.locator("#classes")).to_have_text("washers: 0")
            for centre in own:
                page.mouse.click(*on_screen(page, *centre))
            page.keyboard.press("Enter")
            expect(page.locator("#progress")).to_contain_text(f"{done} of 6 accepted")
    assert (
        json.loads(min(site.glob("*.json")).read_text())["imagePath"]
        == min(site.glob("*.png")).name
    )

    model, bundle = tmp_path / "washers.safetensors", tmp_path / "bundle"
    quick = ("--steps", 120, "--batch", 2)
    assert (
        edgecount("train", "student", site, "--init", "people", "--output", model, *quick).status
        == 0
    )
    assert edgecount("export", model, "--output", bundle, "--precision", "fp32").status == 0
    for seed in (100, 103):
        picture, own = tray(seed)
        picture.save(tmp_path / "new.png")
        (line,) = edgecount("count", bundle, tmp_path / "new.png", "--format=jsonl").lines
        assert (line["class"], line["count"]) == ("washers", pytest.approx(len(own), rel=0.2))
