import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from edgecount.models.cltr.backbone import RESNETS, ResNet
from edgecount.models.cltr.network import Cltr, CltrConfig
from edgecount.models.layers import normalise
from edgecount.models.torch_backend import TorchBackend
from edgecount.runtime.families.cltr import PROTOCOLS, CltrPipeline
from tests.support import GOLDEN, assert_close, golden

LOGITS, POINTS = 5e-4, 5e-5


@pytest.fixture(scope="module")
def backend(golden_cltr):
    return TorchBackend(golden_cltr.family, golden_cltr.network, CltrPipeline(), max_batch=4)


def test_sizes_are_read_from_the_checkpoint(golden_cltr):
    assert golden_cltr.network.config == CltrConfig()
    parameters = sum(p.numel() for n, p in golden_cltr.network.named_parameters())
    norms = sum(
        2 * m.num_features for m in golden_cltr.network.modules() if hasattr(m, "num_features")
    )
    assert parameters - norms == 43_497_671


@torch.no_grad()
def test_one_tile(golden_cltr):
    expected, network, pipeline = golden("cltr", "tile"), golden_cltr.network, CltrPipeline()
    pixels = normalise(torch.from_numpy(expected["image"])[None], pipeline.mean, pipeline.std)
    logits, points = network(pixels)
    assert_close(network.position_code(8), expected["position"], 1e-5)
    assert_close(network.reference_logits().sigmoid(), expected["reference"], POINTS)
    assert_close(logits[-1, 0], expected["logits"], LOGITS)
    assert_close(points[-1, 0], expected["points"], POINTS)


def test_whole_picture(backend):
    expected, pipeline = golden("cltr", "image"), CltrPipeline()
    tiles = pipeline.cut(Image.open(GOLDEN / "cltr" / "image.png"))
    outputs = backend.run(tiles.inputs)
    assert_close(outputs["logits"], expected["logits"][..., 1], LOGITS)
    assert_close(outputs["points"], expected["points"][..., :2], POINTS)
    assert pipeline.decode(tiles, outputs).count == expected["count_inside"] == 1430
    authors = PROTOCOLS["nwpu"].decode(tiles, outputs)
    assert authors.count == 1617
    assert_close(authors.points[:, :2], expected["points_xy"], POINTS * 256)
    assert_close(authors.points[:, 2], expected["scores"], LOGITS)


def test_the_authors_video_frame_when_fed_their_way(backend):
    expected, pipeline = golden("cltr", "frame"), CltrPipeline(threshold=0.25)
    bgr = np.asarray(Image.open(GOLDEN / "cltr" / "frame.png"))[..., ::-1]
    tiles = pipeline.cut(Image.fromarray(bgr))
    points = pipeline.decode(tiles, backend.run(tiles.inputs)).points
    assert abs(len(points) - expected["above_threshold"]) <= 3
    assert abs(len(np.unique(points[:, :2].astype(int), axis=0)) - expected["count"]) <= 3


@pytest.mark.parametrize(("backbone", "stride"), [("resnet18", 8), ("resnet34", 16)])
def test_other_sizes_run(backbone, stride):
    network = Cltr(CltrConfig(backbone, stride, 32, 2, 48, 1, 3, 20))
    logits, points = network(torch.zeros(2, 3, 64, 64))
    assert (logits.shape, points.shape) == ((3, 2, 20, 2), (3, 2, 20, 3))


@pytest.mark.parametrize("name", RESNETS)
@torch.no_grad()
def test_the_backbone_is_torchvisions_resnet(name):
    ours = ResNet(name, 32).eval()
    with torch.device("meta"):
        theirs = torchvision.models.get_model(name).eval()
    del theirs.avgpool, theirs.fc
    theirs.load_state_dict(ours.state_dict(), assign=True)
    pixels = torch.randn(1, 3, 64, 64)
    assert torch.equal(ours(pixels), torch.nn.Sequential(*theirs.children())(pixels))


def test_batch_norm_stays_frozen_in_training():
    network = Cltr(CltrConfig("resnet18", 8, 32, 2, 48, 1, 1, 4)).train()
    network(torch.randn(2, 3, 64, 64))
    assert not network.backbone.bn1.running_mean.any()
