"""What PyTorch's own unsteadiness excuses, on the real `objects` and a tile where it shows."""

from functools import cache, partial
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest

from edgecount.export import exporter, verification
from edgecount.export.steadiness import pytorch_movements
from edgecount.models.checkpoint import load_checkpoint
from edgecount.models.text import TextEncoder
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.bundle import Bundle
from edgecount.runtime.errors import ParityError

STEADY_SEED, UNSTEADY_SEED = 0, 2


@pytest.fixture(scope="module")
def objects():
    checkpoint = load_checkpoint("objects")
    pipeline = checkpoint.pipeline()
    pytorch = TorchBackend(checkpoint.family, checkpoint.network, pipeline, 1)
    texts = np.stack(list(map(TextEncoder({}).embed, ("coins", "balls", "people"))))
    (one_pass,) = pipeline.passes([0, 1, 2], texts)

    @cache
    def tile(seed):
        """Its inputs, its outputs, and how these move under two perturbations."""
        row = one_pass.joined_with(verification._generated_row(pipeline, seed, seed))
        outputs = pytorch.run(row)
        moves = pytorch_movements(checkpoint, pipeline, row, outputs, "fp32")
        return row, outputs, list(islice(moves, 2))

    return SimpleNamespace(pipeline=pipeline, tile=tile)


def verdict(objects, seed, error, sound_tiles=9):
    """Of a graph that is off by `error` on one tile, and right on the others."""
    row, expected, moves = objects.tile(seed)
    graph = SimpleNamespace(precision="fp32")
    verifier = verification.Verifier([graph], objects, lambda *_: iter(moves))
    note = partial(verifier._note, verifier._records[0], row, expected)
    exact = objects.pipeline.differences(expected, expected)
    for differences in (exact | error, *[exact] * sound_tiles):
        note(differences)
    return verifier.verdicts()[0]


def test_at_most_three_times_pytorchs_own_movement_is_excused(objects):
    moved = max(move["density"] for move in objects.tile(UNSTEADY_SEED)[2])
    error = {"density": 2.9 * moved}
    assert error["density"] > objects.pipeline.tolerances["fp32"]["density"]
    found = verdict(objects, UNSTEADY_SEED, error)
    assert (found.excused, found.unsteady_tiles, found.parity["density"]) == (error, 1, 0)
    for seed, refused, sound_tiles in (
        (UNSTEADY_SEED, {"density": 3.1 * moved}, 9),
        (UNSTEADY_SEED, error | {"count": 0.011}, 9),
        (UNSTEADY_SEED, error, 3),
        (STEADY_SEED, error, 9),
    ):
        with pytest.raises(ParityError):
            verdict(objects, seed, refused, sound_tiles)


def test_cltr_is_never_excused():
    checkpoint = load_checkpoint("crowd")
    assert not list(pytorch_movements(checkpoint, checkpoint.pipeline(), {}, {}, "fp32"))


def test_an_excused_error_is_printed_and_stored_and_its_row_replaced(
    edgecount, small, small_vlcounter, monkeypatch
):
    before, calls = Bundle.open(small).reference().inputs["tiles"], count()

    class OffOnce(exporter.OnnxRuntimeBackend):
        def run_batch(self, inputs):
            outputs = super().run_batch(inputs)
            outputs["counting_map"] *= 1 + 2e-4 * (next(calls) == 1)
            return outputs

    moves = [{"density": 0, "counting_map_l2": 1e-4, "count": 0}]
    monkeypatch.setattr(exporter, "OnnxRuntimeBackend", OffOnce)
    monkeypatch.setattr(exporter, "pytorch_movements", lambda *_: iter(moves))
    outcome = edgecount("export", small_vlcounter, "--output", small, "--precision", "fp32")
    assert "unsteady on 1 of the tiles. Excused there: counting_map_l2 0.0002." in outcome.out
    bundle = Bundle.open(small)
    assert bundle.manifest.graphs[0].excused == {"counting_map_l2": pytest.approx(2e-4, rel=0.02)}
    replaced = (bundle.reference().inputs["tiles"] != before).any(axis=(1, 2, 3))
    assert np.flatnonzero(replaced).tolist() == [1]
