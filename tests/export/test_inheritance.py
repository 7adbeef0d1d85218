"""Exporting into a folder that holds a bundle."""

import json
import shutil
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from edgecount.export import classes, exporter, texts
from edgecount.runtime.bundle import Bundle, stored_file
from edgecount.runtime.families.base import Overrides
from edgecount.runtime.manifest import Graph, TextTower
from harness import ROOT


class Tower:
    """Stands in for CLIP's text tower. Another `name` gives other embeddings."""

    name = "first"

    def __init__(self, _weights):
        pass

    def identity(self):
        return TextTower("hub", self.name)

    def embed(self, phrase):
        vector = np.random.default_rng(zlib.crc32((self.name + phrase).encode())).normal(size=512)
        return (vector / np.linalg.norm(vector)).astype(np.float32)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "bundle"


@pytest.fixture
def export(edgecount, folder, small_vlcounter, monkeypatch):
    """Exports into `folder`, with an empty file for a graph. Returns the account."""

    def write_exact(_job, _network, staging):
        (path := staging / "model.fp32.onnx").touch()
        graphs = [Graph(stored_file(path), "fp32", ["cpu", "gpu"], {})]
        return SimpleNamespace(graphs=graphs, verdicts={}, reference=reference)

    reference = SimpleNamespace(write=lambda path: path.touch() or stored_file(path))
    monkeypatch.setattr(exporter, "make_reference", lambda *_: reference)
    monkeypatch.setattr(exporter._Job, "_trace", lambda *_: SimpleNamespace(without_headroom=0))
    monkeypatch.setattr(exporter._Job, "_write_exact", write_exact)
    monkeypatch.setattr(exporter, "_check_whole_batches", lambda _: None)
    for module in (texts, classes):
        monkeypatch.setattr(module, "TextEncoder", Tower)

    def run(*options, model=small_vlcounter):
        outcome = edgecount("export", model, "--output", folder, *options)
        assert outcome.status == 0, outcome.err
        return [line for line in outcome.out.splitlines() if line.startswith(("Kept", "Dropped"))]

    return run


def fit(folder, **scales):
    Bundle.open(folder).changed(
        lambda now: {
            "classes": [replace(c, count_scale=scales.get(c.name, 1.0)) for c in now.classes]
        }
    )


def scales(folder):
    return {entry.name: entry.count_scale for entry in Bundle.open(folder).manifest.classes}


def test_classes_replaces_only_what_it_named_before(export, edgecount, folder):
    assert export("--classes", "apples,cars,toys") == []
    edgecount("classes", folder, "--add", "pears,nuts", "--remove", "toys")
    fit(folder, apples=2, cars=3, pears=4)
    before = Bundle.open(folder).manifest.classes
    assert export()[0] == "Kept the classes 'apples', 'cars', 'pears', 'nuts'."
    assert Bundle.open(folder).manifest.classes == before

    edgecount("classes", folder, "--remove", "nuts")
    assert export("--classes", "toys,Apple") == [
        "Dropped the class 'cars': no longer in --classes.",
        "Kept the class 'pears' too; 'edgecount classes --remove' takes one out.",
        "Kept the count scale 2 of 'apples'.",
        "Dropped the count scale 3 of 'cars': the class is gone.",
        "Kept the count scale 4 of 'pears'.",
    ]
    assert scales(folder) == {"toys": 1, "apple": 2, "pears": 4}


def test_a_bundle_that_does_not_say_which_classes_were_added_keeps_all(export, folder):
    export("--classes", "apples,cars")
    fit(folder, cars=3)
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["unmeasured_graphs"]
    assert all(entry.pop("named_at_export") for entry in manifest["classes"])
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert "Kept the class 'cars' too" in export("--classes", "apples")[0]
    assert scales(folder) == {"apples": 1, "cars": 3}

    shutil.copy(ROOT / "tests" / "stored" / "bundle-1-vlcounter.json", folder / "manifest.json")
    export("--classes", "apples")
    assert list(scales(folder)) == ["apples", "candy pieces"]


@pytest.mark.parametrize("cause", ["other weights", "another text tower", "--protocol"])
def test_names_outlast_a_fit_that_no_longer_applies(
    export, edgecount, folder, small_vlcounter, monkeypatch, cause
):
    export("--classes", "apples")
    edgecount("classes", folder, "--add", "pears")
    fit(folder, pears=4)
    if cause == "other weights":
        manifest = (folder / "manifest.json").read_text()
        digest = stored_file(small_vlcounter).sha256
        (folder / "manifest.json").write_text(manifest.replace(digest, "0" * 64))
    elif cause == "another text tower":
        monkeypatch.setattr(Tower, "name", "second")
    said = export("--classes", "apples", *["--protocol", "fsc147"] * (cause == "--protocol"))
    assert said[-1].startswith("Dropped the count scale 4 of 'pears'") and cause in said[-1]
    assert scales(folder) == {"apples": 1, "pears": 1}
    assert np.array_equal(Bundle.open(folder).find_class("pears").vector, Tower({}).embed("pears"))


def test_a_kept_class_keeps_its_phrase_unless_an_option_changes_it(export, edgecount, folder):
    def phrases():
        return [entry.phrase for entry in Bundle.open(folder).manifest.classes]

    export("--classes", "lego", "--no-plural")
    edgecount("classes", folder, "--add", "rice")
    fit(folder, rice=2)
    export()
    assert phrases() == ["lego", "rice"] and not Bundle.open(folder).manifest.pluralise
    export("--classes", "car")
    assert phrases() == ["cars", "rice"] and scales(folder)["rice"] == 2
    assert "CLIP now reads 'rices', not 'rice'" in export("--plural")[-1]
    assert scales(folder) == {"car": 1, "rice": 1}


def test_a_crowd_models_fit(export, folder, cltr_pth):
    def exported_over_a_fit(*options, model="crowd"):
        export(model="crowd")
        Bundle.open(folder).changed(
            lambda now: {"pipeline": now.pipeline.adjusted(Overrides(0.21, scale=0.5))}
        )
        (said,) = export(*options, model=model)
        assert "threshold 0.21, scale 0.5" in said
        return said, getattr(Bundle.open(folder).manifest.pipeline, "scale", 1)

    assert exported_over_a_fit() == ("Kept the site's fit: threshold 0.21, scale 0.5.", 0.5)
    said, scale = exported_over_a_fit(model=cltr_pth)
    assert said.startswith("Dropped") and "other weights" in said and scale == 1
    said, scale = exported_over_a_fit("--protocol", "jhu")
    assert said.startswith("Dropped") and "--protocol" in said and scale == 1
    assert export(model="crowd") == ["Dropped the protocol jhu: --protocol does not name it."]
    assert export(model="crowd") == []


def test_another_family_keeps_nothing(export, folder):
    export("--classes", "apples")
    assert export(model="crowd") == ["Dropped the class 'apples': this model counts only people."]
    Bundle.open(folder).changed(lambda now: {"pipeline": replace(now.pipeline, scale=0.5)})
    (said,) = export("--classes", "apples")
    assert said.startswith("Dropped") and "scale 0.5: the earlier bundle was a cltr" in said


def test_approximate_graphs_do_not_go_without_a_word(export, folder, exported_fast_crowd):
    shutil.copytree(exported_fast_crowd, folder)
    less_work, int8 = export(model="crowd")
    assert "--max-drift" in less_work and "INT8" in int8


@pytest.mark.parametrize("manifest", ['{"format": 2, "gra', '{"format": 99}'])
def test_a_manifest_that_cannot_be_read_is_named(export, folder, manifest):
    folder.mkdir()
    assert export("--classes", "apples") == []
    (folder / "manifest.json").write_text(manifest)
    (said,) = export("--classes", "cars")
    assert said.startswith("Dropped any classes and fit") and str(folder) in said


def test_a_fit_that_is_stored_during_an_export_is_not_overwritten(
    export, edgecount, folder, small_vlcounter, monkeypatch
):
    export("--classes", "apples")
    trace = exporter._Job._trace
    monkeypatch.setattr(exporter._Job, "_trace", lambda *_: fit(folder, apples=2) or trace())
    edgecount("export", small_vlcounter, "--output", folder).assert_refused("changed meanwhile")
    assert scales(folder) == {"apples": 2}


def test_no_compete_lasts_and_a_fit_holds_only_for_its_own_choice(export, folder, small_objects):
    def competes():
        return Bundle.open(folder).manifest.pipeline.classes_compete

    export("--classes", "fruit,apples", "--no-compete", model=small_objects)
    fit(folder, apples=2)
    assert "Kept the count scale 2 of 'apples'." in export(model=small_objects) and not competes()
    said = export("--compete", model=small_objects)
    assert "Dropped the count scale 2 of 'apples': the classes now compete." in said and competes()
