import numpy as np
import pytest
from PIL import Image

from edgecount import Counter
from edgecount.calibration.fitting import Counted, best_fits, corrections_to_store
from edgecount.labels.layouts import read_dataset
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.checks.scenes import generated_scene
from edgecount.runtime.choice import autotune
from edgecount.runtime.families.base import Overrides
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.runtime.families.scaling import ScaledPipeline
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.images import read_picture
from tests.support import run_in_process_of_its_own, shared_data


def labelled(folder, pictures, counts, name=""):
    folder.mkdir(exist_ok=True)
    rows = ["image,class,count"]
    for number, (picture, count) in enumerate(zip(pictures, counts, strict=True)):
        picture.save(folder / f"{number}.bmp")
        rows.append(f"{number}.bmp,{name},{round(count)}")
    (folder / "counts.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture
def try_only(monkeypatch):
    """Returns a function that saves time: `calibrate` tries only these, and the present values."""

    def limit(family, **wanted):
        every = family.site_settings

        def site_settings(self, longest_side):
            groups = every(self, longest_side)
            present = groups[0][0]

            def is_wanted(settings):
                return all(settings[key] in (present[key], *wanted[key]) for key in wanted)

            kept = [list(filter(is_wanted, group)) for group in groups]
            return [group for group in kept if group]

        monkeypatch.setattr(family, "site_settings", site_settings)

    return limit


@pytest.fixture
def few_scales(try_only):
    try_only(ScaledPipeline, scale=(0.5, 1.0))


def error(bundle, pictures, counts):
    with Counter(bundle) as counter:
        return np.abs(np.subtract([counter.count(p).count for p in pictures], counts)).mean()


def enlarged(pictures, factor):
    return [
        p.resize((p.width * factor, p.height * factor), Image.Resampling.LANCZOS) for p in pictures
    ]


def test_a_site_with_larger_heads_gets_its_scale(edgecount, crowd, tmp_path, few_scales):
    scenes = [generated_scene((256, 256), seed) for seed in range(10)]
    with Counter(crowd, threshold=0.2) as counter:
        counts = [counter.count(scene).count for scene in scenes]
    data = labelled(tmp_path / "site", pictures := enlarged(scenes, 2), counts)
    before = error(crowd, pictures, counts)
    outcome = edgecount("calibrate", crowd, data)
    pipeline = Bundle.open(crowd).manifest.pipeline
    assert f"{before:.2f}" in outcome.out and "yes" in outcome.out
    assert (pipeline.scale, pipeline.threshold) == (0.5, pytest.approx(0.2, abs=0.03))
    assert error(crowd, pictures, counts) < before / 2
    assert "about 0.25 times as long" in outcome.out
    assert "was calibrated on 10 of these 10" in edgecount("eval", crowd, data).out

    stored = (crowd / "manifest.json").read_bytes()
    assert "not better" in edgecount("calibrate", crowd, data).out
    assert (crowd / "manifest.json").read_bytes() == stored
    assert "Kept" in edgecount("export", "crowd", "--output", crowd, "--precision", "fp32").out
    assert Bundle.open(crowd).manifest.pipeline == pipeline
    assert "scale 1" in edgecount("calibrate", crowd, "--undo").out
    assert error(crowd, pictures, counts) == before
    edgecount("calibrate", crowd, "--undo").assert_refused("no fit to undo", status=2)
    edgecount("calibrate", crowd, data, "--undo").assert_refused("or a bundle and", status=2)


def test_a_fit_to_noise_is_not_called_better():
    counts = 100 + np.random.default_rng(0).normal(0, 20, (3000, 10))
    counts[0] = 100 + np.resize([9, -9], 10)
    (fit,) = fitted(counts, [100] * 10)
    assert fit.best.settings and not fit.is_better


def fitted(found, true, count_scale=None):
    counted = Counted("people", np.arange(len(true)), np.array(true), np.array(found), count_scale)
    return best_fits([counted], [{"n": n} for n in range(len(found))])


def test_a_gain_within_its_uncertainty_is_not_stored():
    def draws(bias):
        for seed in range(100):
            random = np.random.default_rng(seed)
            true = random.integers(10, 40, 15)
            yield from fitted([bias * true + random.normal(0, 3, 15)], true, 1.0)

    assert sum(fit.after < fit.before for fit in draws(1)) > 20
    assert sum(fit.is_better for fit in draws(1)) <= 5
    assert sum(fit.is_better for fit in draws(0.5)) >= 90


@pytest.mark.parametrize("bias", [0.5, 2])
@pytest.mark.parametrize("order", [np.array, np.sort], ids=["mixed", "filling up"])
def test_a_factor_of_two_is_mostly_corrected_and_not_overdone(bias, order):
    shares = []
    for seed in range(50):
        random = np.random.default_rng(seed)
        true = order(random.integers(10, 40, 15))
        stored = corrections_to_store(fitted([bias * (true + random.normal(0, 3, 15))], true, 1.0))
        scale = stored[0].count_scales["people"] if stored else 1
        shares.append((scale * bias - bias) / (1 - bias))
    assert np.median(shares) > 0.75 and np.quantile(shares, 0.1) > 0.6
    assert np.mean(np.greater(shares, 1)) <= 0.02


@pytest.mark.parametrize("count_scale", [None, 1.0], ids=["thresholds", "count scale"])
def test_a_fit_to_one_day_does_no_harm_on_a_day_with_half_the_bias(count_scale):
    factors = np.array([1] if count_scale else [1, *np.arange(0.6, 2, 0.02)])
    stored, harmful, harmful_in_full = 0, 0, 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        true = random.integers(10, 40, 15)
        (fit,) = fitted(np.outer(factors, 0.7 * true + random.normal(0, 3, 15)), true, count_scale)

        def is_harmful(correction):
            factor = correction.count_scales.get("people") or factors[correction.settings["n"]]
            return abs(0.85 * factor - 1) > 0.15

        if fit.correction:
            stored += 1
            harmful += is_harmful(fit.correction)
            harmful_in_full += is_harmful(fit.best)
    assert stored >= 50 and harmful_in_full >= 40 and harmful <= 5


def test_slower_settings_must_beat_a_mere_factor():
    true, noise = np.arange(100, 300, 10), np.random.default_rng(0).normal(0, 5, 20)
    factor, *others = fitted([(true + noise) / 2, true + 0.99 * noise[::-1]], true, 1.0)
    assert factor.is_better and not any(fit.is_better for fit in others)
    _, shared = fitted([true / 2 + 5 * noise, 0.8 * true], true, 1.0)
    assert shared.is_better and shared.best.settings == {"n": 1}
    assert shared.best.count_scales == {"people": pytest.approx(1.25, abs=0.01)}


def test_vlcounters_scale_is_fitted_only_for_all_classes(edgecount, small, tmp_path, try_only):
    try_only(VLCounterPipeline, scale=(1.0, 1.5))
    # Random weights count below zero in other scenes.
    scenes = [generated_scene((576, 576), seed).rotate(9 * seed) for seed in (0, 1, 2, 6, 7)] * 2
    with Counter(small, scale=1.5) as counter:
        counts = [counter.count(scene, "cars").count for scene in scenes]
    data = labelled(tmp_path / "site", scenes, counts, "cars")
    with (data / "counts.csv").open("a") as table:
        table.write("\n0.bmp,skis,3")
    edgecount("calibrate", small, data).assert_refused("--add skis")
    assert "'apples' could not be checked" in edgecount("calibrate", small, data, "--class=car").out
    assert Bundle.open(small).manifest.pipeline.scale == 1
    edgecount("classes", small, "--remove", "apples")
    assert "about 4 times as long" in edgecount("calibrate", small, data, "--class=car").out
    assert error(small, scenes, counts) < 0.5
    for _ in Bundle.open(small).manifest.before_fits:
        edgecount("calibrate", small, "--undo")
    manifest = Bundle.open(small).manifest
    assert (manifest.pipeline.scale, manifest.classes[0].count_scale) == (1, 1)


def test_a_class_gets_its_own_count_scale_without_torch(small, photo, tmp_path):
    # Random weights count below zero in scene 9.
    scenes = [generated_scene((384, 384), seed) for seed in (*range(9), 10)]
    with Counter(small) as counter:
        counts = [1.5 * counter.count(scene, "cars").count for scene in scenes]
        before = [counter.count(photo, name) for name in ("cars", "apples")]
    data = labelled(tmp_path / "site", scenes, counts, "Car")
    assert (
        run_in_process_of_its_own("calibrate", small, data, without=["torch", "onnx"]).status == 0
    )
    with Counter(small) as counter:
        cars, apples = (counter.count(photo, name) for name in ("cars", "apples"))
    assert cars.count == pytest.approx(1.5 * before[0].count, rel=0.05)
    assert cars.density.sum() == pytest.approx(cars.count, rel=1e-4)
    assert apples.count == before[1].count


@pytest.fixture(scope="session")
def site_of_a_lower_threshold(once, exported_crowd):
    def write(folder):
        scenes = [generated_scene((256, 256), seed) for seed in range(10)]
        with Counter(exported_crowd, threshold=0.2) as counter:
            labelled(folder, scenes, [counter.count(scene).count for scene in scenes])

    return once("lower-threshold", write)


@pytest.fixture
def calibrate_fast(edgecount, fast_crowd, site_of_a_lower_threshold, try_only):
    """Returns a function that calibrates `fast_crowd`, and gives the output and the bundle."""
    try_only(CltrPipeline, scale=(), threshold=(0.2,))

    def run():
        outcome = edgecount("calibrate", fast_crowd, site_of_a_lower_threshold)
        assert outcome.status == 0, outcome.err
        return outcome.out, Bundle.open(fast_crowd)

    return run


def labels(graphs):
    return sorted(map(str, graphs))


def test_graphs_that_drift_under_the_new_settings_are_dropped(
    calibrate_fast, fast_crowd, edgecount
):
    before = Bundle.open(fast_crowd).changed(lambda _: {"max_drift": 1e-6})
    said, bundle = calibrate_fast()
    assert "dropped: drifts too much" in said
    assert not any(graph.shortcuts for graph in bundle.manifest.graphs)
    assert not bundle.unmeasured_graphs("cpu")
    edgecount("calibrate", fast_crowd, "--undo")
    assert Bundle.open(fast_crowd).manifest == before.manifest


@pytest.mark.slow
def test_a_gpus_graphs_wait_until_a_gpu_has_measured_them(
    calibrate_fast, edgecount, fast_crowd, install_stand_ins, monkeypatch
):
    def chosen(**options):
        with Counter(fast_crowd, **options) as counter:
            return counter.backend, counter.precision, counter.shortcuts

    def with_two_graphs_each(now):
        graphs = [g for g in now.graphs if not (g.precision == "int8" and g.shortcuts)]
        return {"graphs": graphs, "max_drift": 1.0}

    before = Bundle.open(fast_crowd).changed(with_two_graphs_each)
    assert len(before.approximate_graphs("cpu")) == len(before.approximate_graphs("gpu")) == 2
    said, on_cpu = calibrate_fast()
    assert "set aside" in said and on_cpu.manifest.pipeline.threshold == 0.2
    assert labels(on_cpu.approximate_graphs("cpu")) == labels(before.approximate_graphs("cpu"))
    assert labels(on_cpu.unmeasured_graphs("gpu")) == labels(before.approximate_graphs("gpu"))
    # What a reader that knows only `graphs` finds for a GPU: the exact ones, with no old figure.
    assert [(str(g), g.drift) for g in on_cpu.manifest.graphs if "gpu" in g.targets] == [
        ("fp32", None),
        ("fp16", None),
    ]
    assert {graph.drift for graph in on_cpu.manifest.unmeasured_graphs} == {None}

    install_stand_ins("10.3")
    named = edgecount("build", fast_crowd, "--precision", "int8", "--max-batch", 2)
    assert named.status == 0 and "drift of int8 is not known" in named.err
    assert chosen() == ("tensorrt", "fp16", "")
    said, on_gpu = calibrate_fast()
    assert "not better" in said and not on_gpu.manifest.unmeasured_graphs
    assert on_gpu.approximate_graphs("cpu") == on_cpu.approximate_graphs("cpu")
    assert all(graph.drift is not None for graph in on_gpu.approximate_graphs("gpu"))
    monkeypatch.setattr(
        autotune, "seconds_per_frame", lambda _, p: 1 + (p.backend.precision != "int8")
    )
    edgecount("build", fast_crowd, "--max-batch", 2)
    assert chosen() == ("tensorrt", "int8", "")


def test_a_gpu_sets_aside_a_cpus_graphs_and_an_engine_that_fails(
    calibrate_fast, fast_crowd, install_stand_ins
):
    before = Bundle.open(fast_crowd).changed(
        lambda now: {"graphs": [graph for graph in now.graphs if not graph.shortcuts]}
    )
    gpu = install_stand_ins("10.3")
    gpu.tensorrt.faults = {"int8": lambda outputs: {k: 0 * v for k, v in outputs.items()}}
    _, bundle = calibrate_fast()
    assert bundle.manifest.pipeline.threshold == 0.2
    for target in ("cpu", "gpu"):
        (graph,) = bundle.unmeasured_graphs(target)
        assert graph.file == before.graph("int8", target).file
        assert not bundle.approximate_graphs(target)


def test_counts_that_may_be_low_are_named(edgecount, crowd, tmp_path, try_only):
    try_only(CltrPipeline, scale=())
    Bundle.open(crowd).changed(lambda now: {"pipeline": now.pipeline.adjusted(Overrides(1e-9))})
    data = labelled(
        tmp_path / "site", [generated_scene((256, 256), 0).resize((64, 64))] * 10, [5] * 10
    )
    assert "10 of the counts may be low" in edgecount("calibrate", crowd, data).out


def test_too_little_data_is_refused(edgecount, crowd, tmp_path):
    blank = Image.new("RGB", (8, 8))
    few = labelled(tmp_path / "few", [blank] * 9, [5] * 9)
    edgecount("calibrate", crowd, few).assert_refused("9 pictures", "needs 10")
    empty = labelled(tmp_path / "empty", [blank] * 10, [0] * 10)
    edgecount("calibrate", crowd, empty).assert_refused("every true count is 0")


def test_real_crops_enlarged_three_times(edgecount, crowd, tmp_path, try_only):
    try_only(CltrPipeline, scale=(0.35, 1.0))
    samples = read_dataset(shared_data("ShanghaiTech/part_B_final")).splits["test"][:10]
    crops = enlarged([read_picture(s.path).crop((384, 100, 640, 356)) for s in samples], 3)
    counts = [(np.abs(s.points - (512, 228)) < 128).all(axis=1).sum() for s in samples]
    edgecount("calibrate", crowd, labelled(tmp_path / "site", crops, counts))
    assert Bundle.open(crowd).manifest.pipeline.scale == 0.35
