"""A first run finds the fastest backend and precision that hold. Times here are made up."""

import json
import sys
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from edgecount import Counter
from edgecount.runtime.backends import onnx_runtime, openvino
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scene_check import SceneCheck
from edgecount.runtime.choice import autotune, candidates
from edgecount.runtime.choice.contest import AUTOTUNE_VARIABLE, Contest
from edgecount.runtime.errors import ParityError

ORT = onnx_runtime.CPU
EXACT = (ORT, "fp32")


@dataclass
class Clock:
    seconds: dict = field(default_factory=dict)
    """By backend and precision; 1 for all others."""
    timed: list = field(default_factory=list)


@pytest.fixture(autouse=True)
def automatic(monkeypatch, own_cache):
    monkeypatch.delenv(AUTOTUNE_VARIABLE)


@pytest.fixture
def clock(monkeypatch):
    made_up = Clock()

    def per_frame(_bundle, predictor):
        made_up.timed.append(how := (predictor.backend.name, predictor.backend.precision))
        return made_up.seconds.get(how, 1.0)

    monkeypatch.setattr(autotune, "seconds_per_frame", per_frame)
    return made_up


@pytest.fixture
def tuning_people(people):
    """With float graphs only."""
    return Bundle.open(people).changed(lambda _: {"tunes_itself": True}).path


def chosen(bundle, **options):
    with Counter(bundle, **options) as counter:
        return counter.backend, counter.precision


@pytest.mark.openvino
def test_the_fastest_is_found_once_and_named_in_the_results(edgecount, fast_people, photo, clock):
    clock.seconds = {(ORT, "int8"): 0.6, ("openvino", "int8"): 0.4}
    counting = ("count", fast_people, photo, "--format=jsonl")
    (first,) = edgecount(*counting).lines
    assert (first["backend"], first["precision"]) == ("openvino", "int8")
    assert len(clock.timed) == 4
    assert edgecount(*counting).lines == [first] and len(clock.timed) == 4
    assert chosen(fast_people, backend=ORT) == (ORT, "int8")
    assert chosen(fast_people, precision="fp32") == EXACT


def test_with_real_times_one_of_the_graphs_counts(fast_people, photo, monkeypatch):
    monkeypatch.setattr(autotune, "_LEAST_SECONDS", 0)
    with Counter(fast_people) as counter, Counter(fast_people, precision="fp32") as exact:
        assert counter.count(photo).count == pytest.approx(exact.count(photo).count, abs=3)
    assert Contest(Bundle.open(fast_people), [ORT]).verdict().untimed == []


@pytest.mark.parametrize(
    ("target", "other"),
    [
        ("edgecount.runtime.backends.onnx_runtime.processor_name", lambda: "Another processor"),
        ("edgecount.runtime.choice.candidates.processor_features", lambda: "other instructions"),
        ("edgecount.runtime.choice.candidates.usable_cores", lambda: 999),
        ("onnxruntime.__version__", "99.0"),
        ("edgecount.__version__", "99.0"),
        ("openvino.__version__", "99.0"),
    ],
    ids=["name", "instructions", "cores", "ONNX Runtime", "edgecount", "OpenVINO"],
)
@pytest.mark.openvino
def test_no_verdict_outlives_another_processor_or_version(
    tuning_people, monkeypatch, target, other
):
    def contest():
        return Contest(Bundle.open(tuning_people), candidates.automatic_backends())

    def is_checked():
        bundle = contest().bundle
        entrants = (*contest().default, *contest().challengers)
        return all(candidates._device_file(bundle, each, ".checked").exists() for each in entrants)

    contest().store(verdict := autotune.Verdict("openvino in fp32", []))
    for candidate in (*contest().default, *contest().challengers):
        candidates.remember_cpu_check(contest().bundle, candidate)
    assert contest().verdict() == verdict and is_checked()
    monkeypatch.setattr(target, other)
    assert contest().verdict() is None and not is_checked()


@pytest.mark.openvino
def test_a_winner_that_is_uninstalled_is_not_missed(tuning_people, clock, monkeypatch, caplog):
    monkeypatch.setattr(openvino, "has_bfloat16", lambda: False)
    clock.seconds = {("openvino", "fp32"): 0.5}
    assert chosen(tuning_people) == ("openvino", "fp32")
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert chosen(tuning_people) == EXACT and "WARNING" not in caplog.text


def test_a_damaged_verdict_is_found_again(fast_people, clock):
    clock.seconds = {(ORT, "int8"): 0.5}
    chosen(fast_people)
    (record,) = fast_people.glob("*.winner")
    record.write_bytes(record.read_bytes()[:20])
    assert chosen(fast_people) == (ORT, "int8") and len(clock.timed) == 4


def test_the_variable_and_other_settings_keep_the_exact_graph(fast_people, clock, monkeypatch):
    clock.seconds = {(ORT, "int8"): 0.5}
    assert chosen(fast_people) == chosen(fast_people, scale=0.5) == (ORT, "int8")
    assert chosen(fast_people, threshold=0.123) == EXACT
    monkeypatch.setenv(AUTOTUNE_VARIABLE, "0")
    assert chosen(fast_people) == EXACT and len(clock.timed) == 2


@pytest.mark.openvino
def test_a_stored_bundle_counts_as_it_did(fast_people, clock):
    clock.seconds = {(ORT, "int8"): 0.5, ("openvino", "int8"): 0.1}
    manifest = json.loads((fast_people / "manifest.json").read_text())
    del manifest["tunes_itself"]
    (fast_people / "manifest.json").write_text(json.dumps(manifest))
    assert chosen(fast_people) == EXACT and not clock.timed

    # As 0.3.0's `build` left it.
    bundle = Bundle.open(fast_people)
    graphs = msgspec.json.encode({"int8": bundle.graph("int8", "cpu")}).decode()
    bundle.device_file(f"{candidates.device_key(ORT)}|{graphs}", ".winner").write_text("int8")
    assert chosen(fast_people) == (ORT, "int8")


@pytest.mark.openvino
@pytest.mark.parametrize("precision", [None, "int8"])
def test_a_backend_that_loses_objects_cannot_win(
    fast_people, clock, monkeypatch, caplog, precision
):
    run_batch = openvino.OpenVinoRunner.run_batch

    def with_lower_scores(self, inputs):
        """Too little for the self-check, and for the counts of the scenes, as saturation is."""
        outputs = run_batch(self, inputs)
        return outputs | {"scores": outputs["scores"] * (0.85 if self.precision == "int8" else 1)}

    monkeypatch.setattr(openvino.OpenVinoRunner, "run_batch", with_lower_scores)
    clock.seconds = {(ORT, "int8"): 0.5, ("openvino", "int8"): 0.1}
    assert chosen(fast_people, precision=precision) == (ORT, "int8")
    assert "openvino: int8 is left out" in caplog.text


def test_a_few_scores_may_flip_on_the_scenes_but_no_more(people, monkeypatch):
    graph = replace(Bundle.open(people).manifest.graphs[0], scene_drift=0.0)
    counts = iter([[60, 40], [62, 39], [62, 38]])
    monkeypatch.setattr(SceneCheck, "_counts", lambda *_: np.array(next(counts)))
    with Counter(people) as exact:
        scenes = SceneCheck(exact.predictor, exact.bundle.reference(), [graph.shortcuts])
        scenes.require_as_at_export(exact.predictor.backend, graph)
        with pytest.raises(ParityError, match=r"drifts by 4\.0%"):
            scenes.require_as_at_export(exact.predictor.backend, graph)


@pytest.mark.openvino
@pytest.mark.parametrize("finds_enough", [True, False])
def test_bfloat16_is_chosen_where_the_scenes_vouch_for_it(
    tuning_people, clock, monkeypatch, finds_enough
):
    """It is computed in FP32 here, so that the test is the same on every processor."""
    open_graph = openvino.open_graph

    def in_fp32(graph, outputs, precision, *others):
        backend = open_graph(graph, outputs, "fp32", *others)
        backend.precision = precision
        return backend

    monkeypatch.setattr(openvino, "has_bfloat16", lambda: True)
    monkeypatch.setattr(openvino, "open_graph", in_fp32)
    if not finds_enough:
        monkeypatch.setattr(SceneCheck, "finds_enough", False)
    clock.seconds = {("openvino", "bf16"): 0.5}
    assert chosen(tuning_people) == (("openvino", "bf16") if finds_enough else EXACT)


def test_without_a_cache_it_still_counts_and_says_what_to_do(
    fast_people, clock, monkeypatch, caplog
):
    (blocked := fast_people.parent / "file").touch()
    monkeypatch.setattr(Bundle, "cache_folder", blocked / "cache")
    clock.seconds = {(ORT, "int8"): 0.5}
    assert chosen(fast_people) == (ORT, "int8")
    assert "timed at every start; set XDG_CACHE_HOME" in caplog.text
