import itertools

import pytest
import torch
from PIL import Image

from edgecount.models.layers import normalise
from edgecount.models.torch_backend import TorchBackend
from edgecount.models.vlcounter.network import VLCounter, VLCounterConfig
from edgecount.runtime.families.vlcounter import VLCounterPipeline
from edgecount.runtime.manifest import CountedClass
from edgecount.runtime.predictor import Predictor
from tests.support import GOLDEN, assert_close, golden

RAW, COUNT = 2e-5, 0.01


@torch.no_grad()
def test_one_window_with_two_texts(golden_vlcounter):
    expected, pipeline = golden("vlcounter", "tile"), VLCounterPipeline()
    tiles = torch.from_numpy(expected["image"]).expand(2, -1, -1, -1)
    density, counting_map = golden_vlcounter.network(
        normalise(tiles, pipeline.mean, pipeline.std), torch.from_numpy(expected["text_embedding"])
    )
    assert golden_vlcounter.network.config == VLCounterConfig()
    assert_close(counting_map, expected["counting_map"], RAW)
    assert_close(density[0], expected["density"], RAW)
    assert_close(density[1, ::5, ::5], expected["density_second_text"], RAW)
    assert_close(density.double().sum(dim=(1, 2)) / 60, expected["count"], COUNT)


def test_whole_picture(golden_vlcounter):
    expected, pipeline = golden("vlcounter", "image"), VLCounterPipeline()
    backend = TorchBackend(golden_vlcounter.family, golden_vlcounter.network, pipeline, 4)
    image = Image.open(GOLDEN / "vlcounter" / "image.png")
    assert pipeline.cut(image).origins[:, 0].tolist() == expected["window_starts"].tolist()
    classes = [CountedClass("a", "a", embedding=expected["text_embedding"].tobytes())]
    (found,) = Predictor(pipeline, classes, backend).count(image)
    assert_close(found.density[::3, ::3], expected["density"], RAW / 60)
    assert_close(found.count, expected["count"], COUNT)


def test_the_trained_part_is_the_papers_size():
    with torch.device("meta"):
        network = VLCounter(VLCounterConfig())
    trained = (*network.head.parameters(), *network.tower.prompts.parameters())
    # The authors' 1,441,987 include a one-channel norm that is never applied.
    assert sum(parameter.numel() for parameter in trained) == 1_441_987 - 2


@pytest.mark.parametrize(("spt", "lat", "sasc"), list(itertools.product((False, True), repeat=3)))
def test_each_switch_adds_its_own_weights_and_uses_them(spt, lat, sasc):
    network = VLCounter(VLCounterConfig(spt, lat, sasc, width=64, blocks=2))
    network(torch.randn(1, 3, 384, 384), torch.randn(1, 512)).density.square().sum().backward()
    used = " ".join(name for name, p in network.named_parameters() if p.grad.any())
    assert ("prompts" in used, "head.lat" in used, "skips" in used) == (spt, lat, sasc)
