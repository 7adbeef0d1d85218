import json
import os
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from edgecount.models.checkpoint import load_checkpoint, save_checkpoint
from edgecount.runtime.bundle import Bundle
from edgecount.training import loop
from edgecount.training.cltr import task as cltr
from edgecount.training.task import Validation
from edgecount.training.vlcounter import task as vlcounter
from harness import ROOT


@pytest.fixture
def finished(monkeypatch):
    """The history and the last weights of each run that ends; the file holds the best instead."""
    runs, run = [], loop.Trainer.run

    def run_and_keep(self, *rest, **options):
        runs.append((run(self, *rest, **options), self._task.network.state_dict()))
        return self.history

    monkeypatch.setattr(loop.Trainer, "run", run_and_keep)
    return runs


def arguments(data, output, *more):
    return ["train", "cltr", data, "--output", output, "--init", "crowd", "--batch", 1, *more]


def test_cltr_learns_from_imagenet_weights_and_exports(edgecount, discs, tmp_path, finished):
    output = tmp_path / "discs.safetensors"
    outcome = edgecount("train", "cltr", discs, "--output", output, "--steps", 50, "--batch", 2)
    assert outcome.status == 0, outcome.err
    losses = finished[0][0].losses
    assert sum(losses[-10:]) < 0.7 * sum(losses[:10])
    assert {path.name for path in tmp_path.iterdir()} == {"discs.safetensors", "discs.loss.png"}
    assert (
        edgecount("export", output, "--output", tmp_path / "b", "--precision", "fp32").status == 0
    )
    assert Bundle.open(tmp_path / "b").manifest.pipeline.threshold == finished[0][0].best.threshold


def test_a_killed_run_resumes_to_the_very_same_weights(
    edgecount, discs, tmp_path, monkeypatch, finished
):
    whole, resumed = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    assert edgecount(*arguments(discs, whole, "--steps", 4)).status == 0

    steps, step = [], loop.Trainer._step

    def killed_once(self, *rest):
        steps.append(self.history.step)
        if steps == [0, 1, 2]:
            raise KeyboardInterrupt
        return step(self, *rest)

    monkeypatch.setattr(loop, "_SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(loop.Trainer, "_step", killed_once)
    assert edgecount(*arguments(discs, resumed, "--steps", 4)).status != 0 and not resumed.exists()
    trial = edgecount(*arguments(discs, resumed, "--steps", 1, "--seed", 1))
    assert "other data or settings" in trial.err
    assert edgecount(*arguments(discs, resumed, "--steps", 4)).status == 0
    assert steps == [0, 1, 2, 0, 2, 3]
    (first, weights), (reseeded, _), (second, same_weights) = finished
    torch.testing.assert_close(weights, same_weights, rtol=0, atol=0)
    assert first.losses == second.losses and reseeded.losses[0] != first.losses[0]
    assert resumed.read_bytes() == whole.read_bytes()


def test_fine_tuning_never_returns_a_worse_model(edgecount, discs, tmp_path, monkeypatch):
    scores = iter([5.0, 6.0, 7.0])
    monkeypatch.setattr(
        cltr.CltrTask, "validate", lambda _: Validation(s := next(scores), {"MAE": s}, False)
    )
    outcome = edgecount(*arguments(discs, tmp_path / "m.safetensors", "--steps", 2))
    assert "from step 0" in outcome.out
    kept, start = (load_checkpoint(m).network for m in (tmp_path / "m.safetensors", "crowd"))
    torch.testing.assert_close(kept.state_dict(), start.state_dict(), rtol=0, atol=0)


def test_a_second_run_with_the_same_output_is_refused(edgecount, discs, tmp_path):
    (tmp_path / "m.resume").mkdir()
    with FileLock(tmp_path / "m.resume" / "lock"):
        edgecount(*arguments(discs, tmp_path / "m.safetensors")).assert_refused("another run")


def test_nan_stops_the_run(edgecount, discs, tmp_path):
    output = tmp_path / "model.safetensors"
    edgecount(*arguments(discs, output, "--steps", 40, "--learning-rate", 1e30)).assert_refused(
        "nan", "step"
    )
    assert not output.exists()


def test_a_collapse_stops_the_run(edgecount, discs, tmp_path, monkeypatch):
    dead = load_checkpoint("crowd")
    torch.nn.init.constant_(dead.network.class_embed.bias, -1000)
    save_checkpoint(tmp_path / "dead.safetensors", dead.description, dead.network.state_dict(), {})
    output = tmp_path / "model.safetensors"
    refused = edgecount(
        *arguments(discs, output, "--steps", 8, "--init", tmp_path / "dead.safetensors")
    )
    refused.assert_refused("collapsed", "step 4")
    assert not output.exists()


@pytest.mark.slow
def test_two_processes_under_torchrun_train_one_model(edgecount, discs, tmp_path, finished):
    alone, together = tmp_path / "alone.safetensors", tmp_path / "together.safetensors"
    (script := tmp_path / "train.py").write_text("""
import os, torch
from edgecount.cli import main
from edgecount.training.loop import Trainer
run = Trainer.run
def run_and_keep(self, *arguments):
    history = run(self, *arguments)
    kept = (history.losses, self._task.network.class_embed.weight)
    torch.save(kept, __file__ + os.environ["RANK"])
    return history
Trainer.run = run_and_keep
main()
""")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, script, *map(str, arguments(discs, together, "--steps", 2))],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    (losses_0, weight_0), (losses_1, weight_1) = (torch.load(f"{script}{rank}") for rank in (0, 1))
    assert losses_0 != losses_1 and weight_0.equal(weight_1)
    edgecount(*arguments(discs, alone, "--steps", 2))
    assert not finished[0][1]["class_embed.weight"].equal(weight_0)


@pytest.fixture
def quick_vlcounter(monkeypatch):
    """The real recipes, on a narrow tower with few names."""
    for name, recipe in vlcounter.PRESETS.items():
        config = msgspec.structs.replace(recipe.config, width=64, blocks=2)
        changed = replace(
            recipe,
            config=config,
            views=min(recipe.views, 14),
            other_names=min(recipe.other_names, 6),
        )
        monkeypatch.setitem(vlcounter.PRESETS, name, changed)

    def tower(self, config):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            weights = vlcounter.VLCounter(config).state_dict()
        return {k: v for k, v in weights.items() if not k.startswith(("head.", "tower.prompts."))}

    monkeypatch.setattr(vlcounter.VLCounterFamily, "hub_weights", tower)


@pytest.mark.parametrize("preset", ["starter", "paper"])
def test_vlcounter_trains_and_its_bundle_counts_as_validation_did(
    quick_vlcounter, edgecount, collages, tmp_path, preset
):
    output, bundle = tmp_path / "shapes.safetensors", tmp_path / "bundle"
    options = ("--preset", preset, "--steps", 8 if preset == "starter" else 2, "--batch", 2)
    outcome = edgecount("train", "vlcounter", collages, "--output", output, *options)
    assert outcome.status == 0, outcome.err
    assert {key.split(".")[1] for key in load_file(output) if key.startswith("tower.")} == (
        {"prompts"} if preset == "paper" else set()
    )
    edgecount(
        "export",
        output,
        "--output",
        bundle,
        "--classes",
        "red discs,blue squares",
        "--precision",
        "fp32",
    )
    pictures = json.loads(edgecount("eval", bundle, collages, "--format", "json").out)["pictures"]
    errors = [
        abs(p["predicted"] - p["true"])
        for p in pictures
        if p["source"].endswith(("4.jpg", "5.jpg"))
    ]
    recorded = load_checkpoint(output).description.training["validation"]["MAE"]
    assert sum(errors) / len(errors) == pytest.approx(recorded, rel=2e-3)


def test_bare_counts_fine_tune_vlcounter_but_not_cltr(
    quick_vlcounter, edgecount, small_vlcounter, discs, tmp_path, finished
):
    rows = [
        f"{path},discs,{20 + number}" for number, path in enumerate(sorted(discs.glob("*.jpg"))[:5])
    ]
    (labels := tmp_path / "counts.csv").write_text("\n".join(["image,class,count", *rows]))
    output = tmp_path / "tuned.safetensors"
    edgecount(*arguments(labels, output)).assert_refused("only a count")
    options = ("--init", small_vlcounter, "--steps", 2, "--batch", 1)
    assert edgecount("train", "vlcounter", labels, "--output", output, *options).status == 0
    before, after = load_file(small_vlcounter), finished[0][1]
    changed = {key for key in before if not before[key].equal(after[key])}
    assert {"head.output.bias", "tower.prompts.tokens"} <= changed
    assert all(key.startswith(("head.", "tower.prompts.")) for key in changed)


def test_wrong_usage(edgecount, discs, small_vlcounter, tmp_path):
    output = tmp_path / "model.safetensors"
    edgecount("train", "yolo", discs, "--output", output).assert_refused(
        "cltr, vlcounter", status=2
    )
    edgecount(*arguments(discs, output, "--preset", "best")).assert_refused("paper", status=2)
    edgecount(*arguments(discs, tmp_path / "model.pth")).assert_refused(".safetensors", status=2)
    edgecount(*arguments(discs, output, "--init", small_vlcounter)).assert_refused(
        "vlcounter", status=2
    )
    assert not list(tmp_path.iterdir())
