"""The labelling page with a desktop's mouse and with a phone's touch screen."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect

from edgecount import Counter
from edgecount.labelling.folder import LabelFolder
from edgecount.labelling.server import make_app
from edgecount.labelling.suggester import Suggester
from edgecount.labels.layouts import read_dataset
from edgecount.web.settings import WebSettings
from harness.services import HOST
from harness.web_client import client_of
from tests.labelling.test_page import on_screen, tray

pytestmark = pytest.mark.needs("chromium")


class Labeller:
    """The page's clock stands still, and moves only in `wait`."""

    def __init__(self, page, folder, is_phone):
        self.page = page
        self.folder = folder
        self.is_phone = is_phone
        self._devtools = page.context.new_cdp_session(page)
        self._devtools.send("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})
        page.set_viewport_size({"width": 360 if is_phone else 1280, "height": 720})
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        page.on("dialog", lambda dialog: dialog.accept())

    def wait(self, milliseconds):
        self.page.clock.run_for(milliseconds)

    def press(self, name):
        self.page.get_by_role("button", name=name).click()

    def decide(self, name):
        self.wait(1000)
        self.press(name)

    def drag(self, start, end):
        """In pixels of the screen."""
        if not self.is_phone:
            self.page.mouse.move(*start)
            self.page.mouse.down()
            self.page.mouse.move(*end)
            self.page.mouse.up()
            return
        for kind, places in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
            points = [{"x": x, "y": y} for x, y in places]
            self._devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def tap(self, x, y, off_px=0, slide_px=0):
        left, top = on_screen(self.page, x, y)
        self.drag((left + off_px, top), (left + off_px, top + slide_px))

    def open(self, name):
        self.page.get_by_label("Picture", exact=True).select_option(index="abc".index(name))

    def sees(self, **texts):
        for part, text in texts.items():
            expect(self.page.locator(f"#{part}")).to_have_text(text)

    def counts(self, *texts):
        expect(self.page.locator("#classes button")).to_have_text(list(texts))

    def truth(self):
        samples = read_dataset(self.folder).splits["all"]
        return {(s.path.stem, s.name): s.points.round(-1).tolist() for s in samples if s.count}

    def shoot(self, name):
        if folder := os.environ.get("EDGECOUNT_SCREENSHOTS"):
            width = self.page.viewport_size["width"]
            self.page.screenshot(path=Path(folder) / f"label-{name}-{width}.png")
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert self.page.evaluate("document.documentElement.scrollHeight <= innerHeight")


@pytest.mark.parametrize("is_phone", [False, True], ids=["desktop", "phone"])
def test_a_folder_is_labelled(page, tmp_path, own_cache, is_phone):
    for seed, name in enumerate("abc"):
        tray(seed)[0].save(tmp_path / f"{name}.png")
    user = Labeller(page, tmp_path, is_phone)
    with Counter("people") as counter, ExitStack() as servers:

        def start_on_another_port():
            folder = LabelFolder(tmp_path)
            app = make_app(WebSettings(), folder, Suggester(counter, ["nuts"], folder.classes))
            client = servers.enter_context(client_of(app))
            page.goto(f"http://{HOST}:{client.port}/")
            return client

        start_on_another_port()
        points_are_placed_with_mouse_or_finger(user)
        only_the_chosen_class_is_touched(user)
        undo_goes_step_by_step_on_coming_back(user)
        start_on_another_port()
        the_draft_is_there_and_no_undo_wipes_it(user)
        a_double_click_accepts_one_picture(user)
        done_means_that_all_is_in_the_labels(user)
        decisions_are_taken_back(user)
        classes_are_renamed_merged_and_deleted(user)
        (tmp_path / "b.png").unlink()
        client = start_on_another_port()
        user.sees(progress="1 of 1 accepted, 1 left out: all done", state="accepted")
        (tmp_path / "b.json").unlink()
        a_change_elsewhere_is_not_overwritten(user, client)
        a_draft_that_an_earlier_release_kept_in_the_browser_moves_to_the_folder(user, client)
        a_damaged_picture_is_left_out(user)


def points_are_placed_with_mouse_or_finger(user):
    user.sees(state="suggested")
    for part in ("#help", "#in", "#out", "#fit"):
        expect(user.page.locator(part)).to_be_in_viewport(ratio=1)
    help_text = user.page.locator("#help").inner_text()
    assert help_text.startswith("Tap" if user.is_phone else "Click")
    user.tap(40, 40)
    user.counts("nuts: 1")
    user.tap(40, 40, off_px=9 if user.is_phone else 6)
    user.counts("nuts: 0")
    user.sees(state="suggested")
    user.tap(40, 40, slide_px=6 if user.is_phone else 3)
    user.tap(100, 100)
    user.counts("nuts: 2")
    user.drag(on_screen(user.page, 100, 100), on_screen(user.page, 150, 120))


def only_the_chosen_class_is_touched(user):
    user.page.get_by_label("New class").fill("Cars")
    user.tap(41, 41)
    user.counts("nuts: 2", "cars: 1")
    user.press("Clear")
    user.counts("nuts: 2", "cars: 0")
    user.press("Relabel")
    user.tap(150, 120)
    user.counts("nuts: 1", "cars: 1")
    user.sees(state="draft, not accepted")
    user.shoot("relabel")
    user.press("Relabel")


def undo_goes_step_by_step_on_coming_back(user):
    user.tap(200, 40)
    user.counts("nuts: 1", "cars: 2")
    user.press("Next picture")
    user.counts("nuts: 0", "cars: 0")
    user.press("Previous picture")
    user.press("Undo")
    user.counts("nuts: 1", "cars: 1")
    user.sees(state="draft, not accepted")


def the_draft_is_there_and_no_undo_wipes_it(user):
    user.counts("nuts: 1", "cars: 1")
    expect(user.page.locator("#undo")).to_be_disabled()
    user.press("Revert")
    user.counts("nuts: 0", "cars: 0")
    user.press("Undo")
    user.sees(state="draft, not accepted")
    assert not list(user.folder.glob("*.json"))


def a_double_click_accepts_one_picture(user):
    user.press("Accept")
    user.sees(progress="1 of 3 accepted", state="suggested")
    user.wait(450)
    expect(user.page.locator("#leave-out")).to_be_disabled()
    user.page.locator("#accept").click(force=True)
    user.page.keyboard.press("Enter")
    user.sees(progress="1 of 3 accepted", state="suggested")
    assert user.truth() == {("a", "nuts"): [[40, 40]], ("a", "cars"): [[150, 120]]}


def done_means_that_all_is_in_the_labels(user):
    user.decide("Accept")
    user.sees(progress="2 of 3 accepted", state="suggested")
    user.tap(10, 10)
    user.press("Accept")
    user.sees(progress="3 of 3 accepted: all done", state="accepted")
    user.page.route("**/labels/*", lambda route: route.abort())
    user.tap(60, 60)
    user.sees(progress="2 of 3 accepted", state="not saved yet")
    expect(user.page.get_by_role("alert")).to_contain_text("c.png is not saved")
    user.shoot("no-answer")
    user.page.unroute("**/labels/*")
    user.wait(2000)
    user.sees(progress="2 of 3 accepted", state="change not accepted", problem="")
    assert user.truth()["c", "nuts"] == [[10, 10]]
    user.open("a")
    user.sees(state="accepted")
    user.decide("Accept")
    user.sees(state="change not accepted")
    user.decide("Accept")
    user.sees(progress="3 of 3 accepted: all done")
    assert user.truth()["c", "nuts"] == [[10, 10], [60, 60]]


def decisions_are_taken_back(user):
    user.press("Take back")
    user.sees(progress="2 of 3 accepted", state="draft, not accepted")
    assert ("c", "nuts") not in user.truth()
    for last in (False, True):
        user.decide("Leave out")
        user.sees(progress="2 of 2 accepted, 1 left out: all done", state="left out")
        user.tap(200, 100)
        if not last:
            user.press("Take back")
            user.sees(state="draft, not accepted")
        user.counts("nuts: 2", "cars: 0")
    assert ("c", "nuts") not in user.truth()
    user.shoot("left-out")


def classes_are_renamed_merged_and_deleted(user):
    def edit(name, new_name, button):
        user.press(f"{name}:")
        user.press("Edit class")
        user.page.get_by_label("Name", exact=True).fill(new_name)
        user.shoot(button.lower())
        user.press(button)

    user.open("a")
    edit("nuts", "<b>Bolts", "Rename")
    user.counts("<b>bolts: 1", "cars: 1")
    edit("cars", "vans", "Cancel")
    edit("cars", "<b>bolts", "Merge")
    user.counts("<b>bolts: 2")
    user.page.get_by_label("New class").fill("dogs")
    user.tap(200, 100)
    user.press("Accept")
    user.counts("<b>bolts: 0", "dogs: 0")
    assert ("a", "dogs") in user.truth()
    user.open("a")
    edit("dogs", "", "Delete")
    user.counts("<b>bolts: 2")
    assert user.truth() == {("a", "<b>bolts"): [[40, 40], [150, 120]]}


def first_labels(client):
    key = client.get("/folder").json["pictures"][0]["key"]
    return key, client.get(f"/labels/{key}").json


def a_change_elsewhere_is_not_overwritten(user, client):
    key, labels = first_labels(client)
    client.put(f"/labels/{key}", {"marks": labels["marks"][:1], "version": labels["version"]})
    user.tap(200, 100)
    expect(user.page.get_by_role("alert")).to_contain_text("changed elsewhere")
    user.counts("<b>bolts: 1")
    user.sees(progress="0 of 1 accepted, 1 left out")
    user.press("Redo")
    user.counts("<b>bolts: 3")
    user.press("Accept")
    user.sees(progress="1 of 1 accepted, 1 left out: all done", state="left out", problem="")
    user.open("a")
    assert user.truth() == {("a", "<b>bolts"): [[40, 40], [150, 120], [200, 100]]}


def a_draft_that_an_earlier_release_kept_in_the_browser_moves_to_the_folder(user, client):
    key, labels = first_labels(client)
    kept = labels["marks"][1]
    draft = {
        "basis": f"{labels['contents']} {labels['version']}",
        "marks": [kept | {"shapes": [1]}],
    }
    store = "([name, draft]) => localStorage.setItem(name, JSON.stringify(draft))"
    user.page.evaluate(store, [f"edgecount-draft-{key}", draft])
    user.page.reload()
    user.sees(state="change not accepted")
    assert first_labels(client)[1]["draft"] == [kept]
    assert user.page.evaluate("localStorage.length") == 0
    if user.is_phone:
        user.page.set_viewport_size({"width": 780, "height": 360})
        user.shoot("on-its-side")
        assert user.page.locator("canvas").bounding_box()["height"] > 300


def a_damaged_picture_is_left_out(user):
    (user.folder / "a.png").write_text("no picture")
    user.page.reload()
    expect(user.page.get_by_role("alert")).to_contain_text("a.png")
    user.wait(1000)
    expect(user.page.locator("#accept")).to_be_disabled()
    user.press("Leave out")
    user.sees(state="left out")
