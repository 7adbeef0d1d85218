import json

import pytest

from edgecount.models.text import TextEncoder, plural
from edgecount.runtime.errors import UsageError
from tests.support import GOLDEN, assert_close, golden

CASES = json.loads((GOLDEN / "vlcounter" / "text_cases.json").read_text())


@pytest.fixture(scope="module")
def own_tower(golden_vlcounter):
    return TextEncoder(golden_vlcounter.text_weights)


def test_plurals_are_the_authors():
    # The authors' inflect 6 took these two for plurals; inflect 7 knows better.
    mended = {"glass": "glasses", "dress": "dresses"}
    assert {name: plural(name) for name in CASES["plural"]} == CASES["plural"] | mended


def test_the_checkpoints_own_tower(own_tower):
    expected = golden("vlcounter", "tile")
    for index, phrase in enumerate(("apples", "cars")):
        assert_close(own_tower.tokenize(phrase), expected["token_ids"][index], 0)
        assert_close(own_tower.embed(phrase), expected["text_embedding"][index], 1e-5)


def test_the_hubs_tower(own_tower):
    expected, encoder = golden("vlcounter", "clip_text"), TextEncoder({})
    for name, embedding in zip(expected["names"], expected["embedding"], strict=True):
        assert_close(encoder.embed(str(name)), embedding, 1e-5)
    assert encoder.identity().sha256 != own_tower.identity().sha256


@pytest.mark.parametrize("name", ["apple", "Apple", "APPLES", "  apples "])
def test_capitals_spaces_and_the_singular_do_not_matter(own_tower, name):
    assert_close(own_tower.embed_name(name), golden("vlcounter", "image")["text_embedding"], 1e-5)


def test_a_name_too_long_for_clip_is_refused(own_tower):
    with pytest.raises(UsageError, match="too long"):
        own_tower.embed("red " * 70 + "apples")
