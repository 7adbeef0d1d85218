import numpy as np
import pytest
import torch

from edgecount.models.layers import normalise
from edgecount.runtime.families.cltr import CltrPipeline
from edgecount.training.cltr.loss import LossWeights, cltr_loss, layer_losses, make_targets, match
from edgecount.training.vlcounter.loss import count_loss, density_target, paper_loss, rank_loss
from tests.support import assert_close, golden


@torch.no_grad()
def test_cltr_targets_matching_and_losses(golden_cltr):
    expected, pipeline, weights = golden("cltr", "loss"), CltrPipeline(), LossWeights()
    tile = torch.from_numpy(golden("cltr", "tile")["image"])[None]
    output = golden_cltr.network(normalise(tile, pipeline.mean, pipeline.std))
    targets = make_targets(expected["points_row_col"][:, ::-1].astype(float), 256)
    assert_close(targets, expected["targets"], 1e-6)
    queries, matched = match(output.logits[-1, 0], output.points[-1, 0], targets, weights)
    assert queries.tolist() == expected["matched_query"].tolist()
    assert matched.tolist() == expected["matched_target"].tolist()
    for layer in range(6):
        points = output.points[layer]
        focal, l1 = layer_losses(output.logits[layer], points, [targets], weights, points)
        assert focal.item() / 40 == pytest.approx(expected["focal"][layer], rel=1e-4)
        assert l1.sum().item() / 40 == pytest.approx(expected["l1"][layer], rel=1e-4)
    assert cltr_loss(output, [targets], weights, 40).item() == pytest.approx(
        expected["total"], rel=1e-4
    )


def test_cltr_targets_of_few_heads():
    assert make_targets(np.zeros((0, 2)), 256).shape == (0, 3)
    assert make_targets(np.array([[64.0, 128]]), 256).tolist() == [[0.5, 0.25, 0]]
    assert make_targets(np.array([[0.0, 0], [3, 4]]), 10)[:, 2].tolist() == [0.5, 0.5]


def test_vlcounter_target_and_losses():
    expected, tile = golden("vlcounter", "loss"), golden("vlcounter", "tile")
    target = density_target(expected["points_xy"])[None]
    density, counting_map = (
        torch.from_numpy(tile["density"])[None],
        torch.from_numpy(tile["counting_map"][:1]),
    )
    assert_close(target[0, ::4, ::4], expected["target"], 1e-6)
    assert rank_loss(counting_map, target).item() == pytest.approx(expected["rank"], rel=1e-5)
    assert paper_loss(density, counting_map, target).item() == pytest.approx(
        expected["total"], rel=1e-5
    )
    assert rank_loss(counting_map, 0 * target).item() == pytest.approx(3 * np.log(2))


def test_a_bare_count_constrains_only_the_sum():
    here, there = (density_target(np.array([xy]))[None] for xy in ([50.0, 50], [300.0, 300]))
    one = torch.ones(1)
    assert count_loss(here, there, one.bool(), one) > 0.05
    assert (
        count_loss(here, there, ~one.bool(), one)
        < 1e-6
        < count_loss(2 * here, there, ~one.bool(), one)
    )
