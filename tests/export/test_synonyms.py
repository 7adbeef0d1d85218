import numpy as np
import pytest
from msgspec.structs import replace

from edgecount import Counter
from edgecount.export.inheritance import Inheritance
from edgecount.export.options import ExportOptions
from edgecount.export.synonyms import account, grouped
from edgecount.export.texts import embed_texts
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.images import read_picture
from edgecount.runtime.likeness import ALIKE_NAMES
from edgecount.runtime.manifest import CountedClass


def named(degrees):
    """Classes whose embeddings lie at these angles. Up to 16 degrees apart is the same."""
    classes = []
    for name, angle in degrees.items():
        vector = np.zeros(512, "<f4")
        vector[:2] = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        classes.append(CountedClass(name, name, [], vector.tobytes()))
    return classes


def test_a_general_name_does_not_tie_two_special_ones():
    classes = grouped(named({"people": 0, "adults": 10, "children": -10, "cars": 90}), [])
    assert [entry.group for entry in classes] == ["people", "people", "children", "cars"]
    same, alike = account(classes, {"adults", "children"})
    assert same.startswith("'people' and 'adults' mean the same")
    assert "'people' and 'children'; 'adults' and 'children'." in alike
    assert not list(account(classes, {"cars"}))


def test_kinds_of_one_thing_compete():
    classes = grouped(named({"large boxes": 0, "small boxes": 5}), [])
    assert not any(entry.same_as for entry in classes)
    assert not list(account(classes, {"small boxes"}))


def test_wordnet_groups_rare_words_unless_clip_takes_them_for_something_else():
    classes = grouped(named({"eggplant": 0, "aubergine": 28, "zucchini": -28}), [])
    assert [entry.group for entry in classes] == ["eggplant", "eggplant", "zucchini"]
    assert not grouped(named({"eggplant": 0, "aubergine": 40}), [])[1].same_as


def with_classes(bundle, classes):
    return Bundle.open(bundle).changed(lambda _: {"classes": classes})


def test_a_name_and_its_synonym_each_count_as_alone(competing, photo):
    def counts(*classes):
        with Counter(with_classes(competing, list(classes))) as counter:
            results = counter.predictor.count(read_picture(photo).resize((384, 384)))
            return {result.class_name: result.count for result in results}

    # To random weights any two names may mean the same.
    apples, cars, toys = Bundle.open(competing).manifest.classes
    alone = counts(cars, toys) | counts(apples, toys)
    assert counts(apples, replace(cars, same_as="apples"), toys) == pytest.approx(alone, rel=1e-4)
    assert counts(apples, cars, toys) != pytest.approx(alone, rel=0.01)


@pytest.mark.parametrize(("degrees", "same_as"), [(18, None), (25, None), (18, "first")])
def test_losing_to_a_like_name_is_marked(competing, photo, degrees, same_as):
    first, second = named({"first": 0, "second": degrees})
    with Counter(with_classes(competing, [first, replace(second, same_as=same_as)])) as counter:
        predictor = counter.predictor
        tiles = predictor.prepare(read_picture(photo).resize((384, 384)))
        (one_pass,) = predictor.passes(["first"])
        outputs = predictor.infer(one_pass, tiles.inputs)
        outputs["density"] = np.ones_like(outputs["density"])

        def is_marked(lead):
            outputs["lead"] = np.full_like(outputs["lead"], lead)
            return ALIKE_NAMES in predictor.decode(one_pass, tiles, outputs)[0].doubts

        assert not is_marked(0)
        assert is_marked(-1) == ((degrees, same_as) == (18, None))


def test_a_class_that_is_added_joins_its_synonym(edgecount, competing):
    outcome = edgecount("classes", competing, "--add", "automobiles")
    assert "'cars' and 'automobiles' mean the same" in outcome.err
    assert outcome.out.split() == ["apples", "cars", "toys", "automobiles"]
    groups = [entry.group for entry in Bundle.open(competing).manifest.classes]
    assert groups == ["apples", "cars", "toys", "cars"]


def test_export_groups_them_and_drops_a_fit_that_made_up_for_their_competing(
    competing, small_objects
):
    checkpoint = load_checkpoint(small_objects)
    options = ExportOptions(["cars", "trucks", "automobiles"])
    texts = embed_texts(checkpoint, checkpoint.pipeline(), options, None)
    assert [entry.group for entry in texts.classes] == ["cars", "trucks", "cars"]

    fitted = [replace(entry, same_as=None, count_scale=1.6) for entry in texts.classes]
    earlier = with_classes(competing, fitted).manifest
    inheritance = Inheritance(competing, checkpoint, options)
    kept = inheritance.with_count_scales(texts.classes, earlier.pipeline, texts.tower)
    assert [entry.count_scale for entry in kept] == [1, 1.6, 1]
    said = " ".join(inheritance.account(replace(earlier, classes=kept)))
    assert "of 'cars': it no longer competes with 'automobiles'" in said
