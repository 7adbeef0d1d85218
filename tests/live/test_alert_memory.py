"""A camera's alert over a restart of `watch`."""

import json

import pytest

from harness.clips import SCENE, write_site
from harness.services import eventually
from harness.streets import street, view_of
from tests.live.test_turned import watching

EMPTY = view_of(street(), right=0.2)


def lines_of(file):
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


@pytest.mark.parametrize(("later", "is_on"), [(EMPTY, False), (SCENE, True)], ids=["over", "on"])
def test_an_alert_that_was_on_is_told_once_it_is_known_again(
    mjpeg, people, tmp_path, own_cache, no_greeting, later, is_on
):
    alert = {"name": "busy", "above": 0, "hold": 0.3}
    camera = {"name": "a", "source": mjpeg.url, "smoothing": 0, "alerts": [alert]}

    def run(name, picture, until):
        """The alert's events, and its states in the readings."""
        outputs = {"jsonl": f"{name}.jsonl", "events": f"{name}-events.jsonl"}
        readings, events = (tmp_path / file for file in outputs.values())
        mjpeg.picture = picture
        with watching(write_site(tmp_path, people, [camera], outputs=outputs)):
            eventually(lambda: any(r["alerts"]["busy"] is until for r in lines_of(readings)), 30)
        told = [event["on"] for event in lines_of(events) if event["event"] == "alert"]
        return told, {reading["alerts"]["busy"] for reading in lines_of(readings)}

    assert run("first", SCENE, True)[0] == [True]
    told, states = run("second", later, is_on)
    assert told == [is_on] and (not is_on) not in states
    assert run("third", EMPTY, False)[0] == ([False] if is_on else [])
