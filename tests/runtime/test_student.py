"""Around a student's graph, and the bundle that comes with the package."""

import shutil
import threading

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

from edgecount import Counter
from edgecount.evaluation.accuracy import select
from edgecount.export.classes import fixed_class
from edgecount.labels.layouts import Dataset
from edgecount.labels.samples import Sample, with_points
from edgecount.models.checkpoint import load_source
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.bundle import READY, Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice.selection import open_backend
from edgecount.runtime.errors import PictureError, UnknownClassError
from edgecount.runtime.families.student import StudentPipeline
from edgecount.runtime.predictor import Predictor
from edgecount.training.student.marks import Marks
from edgecount.training.student.targets import density_of
from harness.clips import write_clip, write_site
from tests.support import (
    PORTABLE_OPERATORS,
    assert_close,
    compile_for_rtx,
    linked_copy,
    run_in_process_of_its_own,
)

pytestmark = pytest.mark.usefixtures("own_cache")


def decoded(density, scale=1.0):
    pipeline = StudentPipeline(scale=scale)
    side = round(4 * len(density) / scale)
    tiles = pipeline.cut(np.zeros((side, side, 3), np.uint8))
    return pipeline.decode(tiles, {"density": density[None, None]})


@pytest.mark.parametrize("scale", [1, 0.5])
def test_points_come_back_where_training_put_them(scale):
    true = np.array([(30.0, 20.0), (61.3, 98.6), (100.5, 41.2)])
    density = density_of(Marks.at(true), 32)
    found = decoded(density, scale)
    assert found.count == pytest.approx(3, abs=1e-4)
    # The first lies between two cells, which are equally high.
    assert_close(sorted(found.points[:, :2].tolist()), true / scale, 0.25 / scale)


def test_there_are_as_many_points_as_objects_and_the_strongest_stay():
    density = np.zeros((8, 8), np.float32)
    assert decoded(density).points.shape == (0, 3)
    density[[0, 3, 7], [0, 5, 7]] = 0.9, 0.3, 0.8
    assert_close(decoded(density).points, [(2, 2, 0.9), (30, 30, 0.8)], 1e-5)


@pytest.mark.parametrize("size", [(1500, 200), (200, 1500), (1300, 1290)])
def test_windows_leave_no_seams(size):
    bundle, scene = Bundle.open("people"), generated_scene((1500, 1500), 3).crop((0, 0, *size))
    with open_backend(bundle, None, None) as backend:
        whole = Predictor(bundle.manifest.pipeline, bundle.manifest.classes, backend)
        cut = whole.using(pipeline=replace(whole.pipeline, tile=1280))
        (expected,), (found,) = whole.count(scene), cut.count(scene)
    assert len(cut.prepare(scene).origins) == cut.pipeline.tile_count(size) > 1
    assert expected.count > 3
    np.testing.assert_allclose(found.density, expected.density, rtol=1e-3, atol=1e-9)


def test_any_size_counts_and_too_many_windows_are_refused(site_student):
    with Counter("people") as counter:
        assert counter.count(np.zeros((2, 2, 3), np.uint8)).density.shape == (1, 1)
    with Counter("people", max_side=9000) as counter, pytest.raises(PictureError, match="is 36"):
        counter.count(np.broadcast_to(np.uint8(0), (8000, 8000, 3)))
    with Counter(site_student) as counter:
        assert counter.count(np.zeros((2, 9000, 3), np.uint8)).density.shape == (1, 512)


def test_a_sites_student_counts_a_cameras_other_streams_alike(site_student):
    scene = generated_scene((320, 192), 5)
    with Counter(site_student) as counter:
        small, large = counter.count(scene), counter.count(scene.resize((960, 576)))
    assert small.count > 5 and large.count == pytest.approx(small.count, rel=0.1)
    assert small.density.shape == large.density.shape == (48, 80)
    assert np.abs(large.points[:, :2] / 3 - small.points[0, :2]).max(axis=1).min() < 1


def test_one_engine_takes_every_size_with_a_bounded_number_of_contexts(stand_ins, people):
    scenes = [generated_scene((64 + 32 * n, 100), n) for n in (*range(8), 7, 0, 5)]
    with Counter(people, precision="fp32") as engine:
        before = stand_ins.tensorrt.contexts_made
        found = [engine.count(scene).count for scene in scenes]
        # One for each of the three sizes that come again.
        assert engine.backend == "tensorrt" and stand_ins.tensorrt.contexts_made == before + 3
    with Counter("people", backend="onnxruntime-cpu") as cpu:
        assert found == pytest.approx([cpu.count(scene).count for scene in scenes], rel=1e-4)
    assert len(stand_ins.built) == 1


def test_watch_replays_a_graph_and_gives_each_frame_its_own_count(
    stand_ins, edgecount, site_student, tmp_path
):
    clip = write_clip(tmp_path / "clip.mp4", [generated_scene((320, 192), n) for n in range(12)])
    launchers, launch = set(), stand_ins.cuda.cudaGraphLaunch

    def noted(*arguments):
        launchers.add(threading.current_thread().name)
        return launch(*arguments)

    stand_ins.cuda.cudaGraphLaunch = noted
    on_gpu, on_cpu = (
        [
            line["count"]
            for line in edgecount("watch", site_student, clip, *how, "--format=jsonl").lines
        ]
        for how in (["--precision=fp32"], ["--backend=onnxruntime-cpu"])
    )
    assert len(set(on_cpu)) == 12 and on_gpu == pytest.approx(on_cpu, rel=1e-4)
    assert "scheduler" in launchers


def test_int8_keeps_its_budget_and_the_graphs_compile(fast_people, tmp_path):
    """Compiled for an RTX 30 card, not executed."""
    bundle = fast_people
    graphs = [graph for graph in Bundle.open(bundle).manifest.graphs if graph.is_approximate]
    assert len(graphs) == 2 and all(graph.drift <= 0.03 for graph in graphs)
    # Whole counts need not drift at all, but rounding shows in the scores.
    assert all(graph.parity["scores_l2"] > 1e-3 for graph in graphs)
    assert compile_for_rtx(bundle, tmp_path)[0].out.count("Compiled") == 2
    nodes = onnx.load(bundle / "model.fp16.onnx").graph.node
    assert {node.op_type for node in nodes} <= PORTABLE_OPERATORS


def test_the_ready_bundle_counts_as_its_checkpoint(photo):
    manifest = Bundle.open("people").manifest
    checkpoint = load_source(manifest.source, None)
    assert manifest.pipeline == checkpoint.pipeline()
    backend = TorchBackend(checkpoint.family, checkpoint.network, manifest.pipeline, 1)
    scene = generated_scene((400, 300), seed=7)
    (expected,) = Predictor(manifest.pipeline, manifest.classes, backend).count(scene)
    assert expected.count > 5
    for precision, tolerance in (("fp32", 1e-4), ("fp16", 0.02)):
        with Counter("people", precision=precision) as counter:
            assert counter.count(photo).count == pytest.approx(expected.count, rel=tolerance)


def test_vehicles_is_ready_too_and_is_its_checkpoints_export(edgecount, photo):
    manifest = Bundle.open("vehicles").manifest
    assert manifest.pipeline == load_source(manifest.source, None).pipeline()
    (line,) = edgecount("count", "vehicles", photo, "--format=jsonl").lines
    assert line["class"] == "vehicles" and line["count"] == len(line["sizes"])


def test_it_counts_without_torch_and_writes_nothing_into_the_package(photo, own_cache):
    outcome = run_in_process_of_its_own(
        "count", "people", photo, "--format=jsonl", without=["torch", "onnx", "scipy"]
    )
    assert outcome.lines[0]["count"] > 5 and any(own_cache.iterdir())
    graphs = {graph.file.name for graph in Bundle.open("people").manifest.graphs}
    others = {path.name for path in (READY / "people").iterdir()} - graphs
    assert others == {"manifest.json", "reference.safetensors"}


def test_only_a_copy_of_it_is_calibrated(edgecount, tmp_path):
    (site := tmp_path / "site").mkdir()
    rows = ["image,count"]
    with Counter("people", scale=0.5) as counter:
        for seed in range(20):
            generated_scene((256, 192), seed).resize((512, 384)).save(path := site / f"{seed}.png")
            rows.append(f"{path.name},{round(counter.count(path).count)}")
    (site / "counts.csv").write_text("\n".join(rows))
    edgecount("calibrate", "people", site).assert_refused("change a copy", status=2)
    copy = shutil.copytree(READY / "people", tmp_path / "copy")
    assert edgecount("calibrate", copy, site).status == 0
    assert Bundle.open(copy).manifest.pipeline.scale == 0.5


@pytest.mark.parametrize(
    ("classes", "labels", "true"),
    [
        (("cars",), ("car",), {"cars": 1}),
        (("cars",), ("car", "person"), None),
        (("cars",), ("person",), None),
        (("apples", "people"), ("apple", "person"), {"apples": 1, "people": 2}),
    ],
)
def test_it_is_scored_against_the_labels_of_its_own_classes(photo, classes, labels, true):
    ready = Bundle.open("people")
    pipeline, entries = StudentPipeline(classes=classes), list(map(fixed_class, classes))
    bundle = Bundle(ready.path, replace(ready.manifest, pipeline=pipeline, classes=entries))
    samples = [Sample(photo, name, count) for count, name in enumerate(labels, 1)]
    dataset = Dataset(photo.parent, "CSV", {"all": samples})
    if true is None:
        with pytest.raises(UnknownClassError, match="lacks: person"):
            select(bundle, dataset, None)
    else:
        chosen = select(bundle, dataset, None).samples
        assert {bundle.find_class(sample.name).name: sample.count for sample in chosen} == true


def test_a_class_that_is_never_drawn_is_scored_as_absent(photo):
    ready, classes = Bundle.open("people"), ("bolts", "nuts")
    fields = {
        "pipeline": StudentPipeline(classes=classes),
        "classes": list(map(fixed_class, classes)),
    }
    dataset = Dataset(photo.parent, "LabelMe", {"all": [with_points(photo, "nuts", [(1, 1)])]})
    chosen = select(Bundle(ready.path, replace(ready.manifest, **fields)), dataset, None).samples
    assert {sample.name: sample.count for sample in chosen} == {"bolts": 0, "nuts": 1}


def test_a_users_own_bundle_of_that_name_comes_first(
    edgecount, exported_crowd, photo, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (site := tmp_path / "site").mkdir()
    config = write_site(site, "people", [{"name": "a", "source": photo}])

    with Counter(exported_crowd) as own, Counter("people") as ready:
        own_count = own.count(photo).count
        assert own_count != ready.count(photo).count

    def counts_with_own():
        commands = (("count", "people", photo), ("watch", "--config", config))
        return [edgecount(*c, "--format=jsonl").lines[0]["count"] == own_count for c in commands]

    edgecount("count", "./people", photo).assert_refused("no such bundle")
    edgecount("watch", "./people", photo).assert_refused("no such bundle")
    (tmp_path / "people").mkdir()
    assert counts_with_own() == [False, False]
    (tmp_path / "people").rmdir()
    linked_copy(exported_crowd, tmp_path / "people")
    assert counts_with_own() == [True, False]
    linked_copy(exported_crowd, site / "people")
    assert counts_with_own() == [True, True]
