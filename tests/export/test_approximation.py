"""INT8 and `--max-drift`, from export through `build` to counting."""

import json
import shutil

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

from edgecount import Counter
from edgecount.calibration.drift import Drift
from edgecount.export import exporter, search
from edgecount.export.vlcounter import DeployedVLCounter
from edgecount.models.checkpoint import load_checkpoint
from edgecount.runtime.backends import onnx_runtime
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice import autotune
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.manifest import Shortcuts
from tests.support import compile_for_rtx, linked_copy


@pytest.fixture
def clock(monkeypatch):
    """The seconds that a frame takes, by precision and by whether work is left out."""
    seconds = {}

    def per_frame(_bundle, predictor):
        backend = predictor.backend
        return seconds.get((backend.precision, bool(backend.shortcuts)), 1.0)

    monkeypatch.setattr(autotune, "seconds_per_frame", per_frame)
    return seconds


def chosen(bundle, **options):
    with Counter(bundle, **options) as counter:
        return counter.backend, counter.precision, counter.shortcuts


def test_without_the_options_nothing_is_approximated(exported_crowd):
    assert not any(graph.is_approximate for graph in Bundle.open(exported_crowd).manifest.graphs)


def test_the_stored_drift_is_what_counting_gives(edgecount, fast_crowd, scenes, clock):
    held_out = [path for n, path in enumerate(sorted(scenes.iterdir())) if n % 3 != 1]
    bundle = Bundle.open(fast_crowd)
    assert bundle.manifest.frame == (540, 256)
    assert all(2 <= len(bundle.approximate_graphs(target)) <= 4 for target in ("cpu", "gpu"))
    with Counter(fast_crowd) as counter:
        exact = [counter.count(path).count for path in held_out]
    clock["int8", True] = 0.3
    assert edgecount("build", fast_crowd).status == 0
    with Counter(fast_crowd) as counter:
        drift = Drift.between(exact, [counter.count(path).count for path in held_out])
        label = f"int8 with {counter.shortcuts}"
    (graph,) = (graph for graph in bundle.approximate_graphs("cpu") if str(graph) == label)
    assert 0 < drift.share == pytest.approx(graph.drift) and drift.share <= 0.15


def test_int8_is_chosen_only_where_it_was_timed_faster(edgecount, fast_crowd, clock, monkeypatch):
    exact = ("onnxruntime-cpu", "fp32", "")
    assert chosen(fast_crowd) == exact
    clock["int8", False] = 0.95
    assert "will use fp32." in edgecount("build", fast_crowd).out and chosen(fast_crowd) == exact
    clock["int8", False] = 0.5
    assert "will use int8." in edgecount("build", fast_crowd).out
    assert chosen(fast_crowd) == ("onnxruntime-cpu", "int8", "")
    assert chosen(fast_crowd, precision="fp32") == exact
    assert chosen(fast_crowd, threshold=np.float64(0.2), max_side=np.int64(999)) == exact
    monkeypatch.setattr(onnx_runtime, "processor_name", lambda: "Another processor")
    assert chosen(fast_crowd) == exact
    assert chosen(fast_crowd, precision="int8") == ("onnxruntime-cpu", "int8", "")


def test_on_a_gpu_a_wrong_int8_engine_cannot_win(install_stand_ins, edgecount, fast_crowd, clock):
    gpu = install_stand_ins("10.3")
    clock.update({("int8", False): 0.2, ("fp16", True): 0.5})
    gpu.tensorrt.faults = {"int8": lambda outputs: {k: v[::-1] for k, v in outputs.items()}}
    assert "int8 is left out" in edgecount("build", fast_crowd, "--max-batch", 2).err
    assert chosen(fast_crowd)[:2] == ("tensorrt", "fp16") and chosen(fast_crowd)[2]
    gpu.tensorrt.faults = {}
    edgecount("build", fast_crowd, "--max-batch", 2)
    assert chosen(fast_crowd) == ("tensorrt", "int8", "")
    gpu.tensorrt.faults = {"int8": lambda outputs: {k: 0 * v for k, v in outputs.items()}}
    assert chosen(fast_crowd) == ("tensorrt", "fp16", "")


@pytest.mark.parametrize("is_released", [False, True], ids=["format 3", "format 2"])
def test_a_graph_that_drifts_further_on_the_device_than_at_export_cannot_win(
    install_stand_ins, edgecount, fast_crowd, clock, is_released
):
    def change(now):
        graphs = [replace(graph, scene_drift=None) for graph in now.graphs]
        return {"graphs": graphs, "max_drift": 0.03} if is_released else {}

    Bundle.open(fast_crowd).changed(change)
    gpu, known = install_stand_ins("11.4"), Bundle.open(fast_crowd).reference().outputs["logits"]

    def loses_heads_except_in_its_check(outputs):
        distances = np.abs(outputs["logits"][:, None] - known).mean(axis=2).min(axis=1)
        return outputs | {"logits": outputs["logits"] - (distances[:, None] > 0.2)}

    clock["int8", False] = 0.2
    gpu.tensorrt.faults = {"int8": loses_heads_except_in_its_check}
    outcome = edgecount("build", fast_crowd, "--max-batch", 2)
    assert "int8 is left out: on generated scenes it drifts by" in outcome.err
    assert chosen(fast_crowd) == ("tensorrt", "fp16", "")


def test_a_tilings_own_drift_is_not_held_against_a_graph(edgecount, fast_crowd):
    def only_retiled(now):
        exact = now.graphs[0]
        coarse = replace(exact, shortcuts=Shortcuts({"scale": 0.66}))
        return {"graphs": [exact, coarse], "max_drift": 0.03}

    Bundle.open(fast_crowd).changed(only_retiled)
    outcome = edgecount("build", fast_crowd)
    assert "scale 0.66" in outcome.out and "left out" not in outcome.err


def test_a_competing_class_is_not_removed_from_under_an_approximate_graph(edgecount, competing):
    Bundle.open(competing).changed(
        lambda now: {"graphs": [*now.graphs, replace(now.graphs[0], precision="int8")]}
    )
    edgecount("classes", competing, "--remove", "toys").assert_refused("drift", status=2)


@pytest.fixture(scope="session")
def fast_small(once, small_vlcounter):
    def write_pictures(folder):
        (folder / "cars").mkdir(parents=True)
        for seed in range(6):
            generated_scene((680, 384), seed).save(folder / "cars" / f"{seed}.bmp")

    # Random weights drift at will, and this is about the shortcuts' mechanics.
    pictures = once("wide", write_pictures)
    options = exporter.ExportOptions(["cars"], images=pictures, max_drift=9)
    return once("fast-small", lambda path: exporter.export_bundle(small_vlcounter, path, options))


@pytest.mark.slow
def test_vlcounter_takes_a_wider_stride_and_merges_tokens(edgecount, fast_small, tmp_path):
    bundle = linked_copy(fast_small, tmp_path / "bundle")
    cheapest = Bundle.open(bundle).approximate_graphs("gpu")[0].shortcuts
    assert cheapest.tiling == {"stride": 384} and "merge_from_block" in cheapest.network
    outcome = edgecount("build", bundle)
    assert "680x384" in outcome.out and "stride 384" in outcome.out.splitlines()[-1]
    edgecount("classes", bundle, "--add", "pears").assert_refused("drift", status=2)


@pytest.mark.parametrize("name", ["exported_fast_crowd", "fast_small"])
def test_every_gpu_candidate_compiles_with_its_attention_fused(request, name, tmp_path):
    bundle = Bundle.open(linked_copy(request.getfixturevalue(name), tmp_path / "bundle"))
    files = {
        g.file.name: g for g in (bundle.graph("fp16", "gpu"), *bundle.approximate_graphs("gpu"))
    }
    assert any(graph.precision == "int8" for graph in files.values())
    attentions = [
        3 if name == "fast_small" else 2 * graph.shortcuts.network.get("decoder_layers", 2)
        for graph in files.values()
    ]
    assert compile_for_rtx(bundle.path, tmp_path)[1] == sum(attentions)
    assert len(list(bundle.path.glob("*.engine"))) == len(files)


@torch.no_grad()
def test_merging_equal_neighbours_changes_next_to_nothing(small_vlcounter):
    network = load_checkpoint(small_vlcounter).network
    network.tower.positional_embedding.zero_()
    cells = np.random.default_rng(0).integers(0, 256, (1, 12, 12, 3), np.uint8)
    tile = torch.tensor(cells.repeat(32, axis=1).repeat(32, axis=2))

    def errors():
        """For each of nine texts, the largest difference in standard deviations of the map."""
        inputs = tile.expand(9, -1, -1, -1), torch.randn(9, 512) / 20
        deployed = (DeployedVLCounter(network, VLCounterPipeline(), n) for n in (None, 1))
        whole, merged = (each(*inputs)[1].flatten(1) for each in deployed)
        return (merged - whole).abs().amax(1) / whole.std(1)

    assert errors().median() < 0.1
    # The class token and the prompts weigh more among fewer patches. Nothing else may differ.
    for name, weight in network.tower.named_parameters():
        if "out_proj" in name:
            weight.zero_()
    assert errors().max() < 1e-3


@pytest.mark.slow
def test_more_layers_stay_in_float_until_int8_keeps_its_limit(
    edgecount, scenes, tmp_path, monkeypatch
):
    drifts = iter([0.031, 0.02, *[0.5] * 6])
    monkeypatch.setattr(search, "_FLOAT_SHARES", (0.1, 0.25))
    monkeypatch.setattr(exporter.Verifier, "steady_reference", lambda _, reference: reference)
    monkeypatch.setattr(search, "measure_drifts", lambda *_: [Drift(next(drifts))])
    arguments = ("export", "crowd", "--output", tmp_path / "b", "--precision", "fp32,int8")
    outcome = edgecount(*arguments, "--images", scenes)
    (kept,) = (line.split() for line in outcome.out.splitlines() if " kept" in line)
    assert kept[:3] == ["cpu", "int8", "25%"]
    manifest = (tmp_path / "b" / "manifest.json").read_text()
    assert [graph["targets"] for graph in json.loads(manifest)["graphs"][1:]] == [["cpu"]]

    edgecount(*arguments, "--images", scenes).assert_refused("INT8 is too far off", "50.0%")
    assert (tmp_path / "b" / "manifest.json").read_text() == manifest


def test_every_class_needs_pictures(edgecount, small, small_vlcounter, tmp_path):
    (tmp_path / "cars").mkdir()
    for seed in range(6):
        generated_scene((384, 384), seed).save(tmp_path / "cars" / f"{seed}.bmp")
    edgecount("classes", small, "--add", "pears")
    options = ("--classes", "cars", "--precision", "fp32,int8", "--images", tmp_path / "cars")
    outcome = edgecount("export", small_vlcounter, "--output", small, *options)
    outcome.assert_refused("only 0 pears", "classes --remove")


def test_drift_needs_pictures_that_hold_something(edgecount, scenes, tmp_path):
    export = ("export", "crowd", "--output", tmp_path / "b")
    edgecount(*export, "--precision", "int8").assert_refused("--images", status=2)
    for budget in ("3", "0%", "nan%", "80%"):
        edgecount(*export, "--max-drift", budget).assert_refused("looks like 3%", status=2)
    (folder := tmp_path / "pictures").mkdir()
    shutil.copy(scenes / "0.png", folder / "0.png")
    edgecount(*export, "--max-drift", "3%", "--images", folder).assert_refused("at least 6")
    for number in range(6):
        Image.new("RGB", (99, 99), "grey").save(folder / f"{number}.png")
    options = ("--max-drift", "2,5 %", "--images", folder, "--precision", "fp32")
    edgecount(*export, *options).assert_refused("finds only 0 people")
    assert not (tmp_path / "b").exists()
