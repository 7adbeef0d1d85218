import unicodedata

import pytest
import torch
from PIL import Image

from edgecount.export import cltr, exporter, vlcounter
from edgecount.models.cltr.family import CltrFamily
from edgecount.models.cltr.network import Cltr, CltrConfig
from edgecount.models.vlcounter.family import VLCounterFamily
from edgecount.models.vlcounter.network import VLCounter, VLCounterConfig
from edgecount.runtime.bundle import Bundle
from tests.support import assert_close, golden, linked_copy


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@torch.no_grad()
def shaken(network):
    """No weight keeps an initial value that could hide a mistake."""
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter += 0.03 * torch.randn_like(parameter)
    return network.eval()


@pytest.mark.parametrize(
    "config",
    [
        VLCounterConfig(spt=False, lat=False, sasc=False, width=64, blocks=2),
        VLCounterConfig(width=64, blocks=6),
        VLCounterConfig(prompts_see_text=False, width=128, blocks=6),
        VLCounterConfig(spt=False, stages=2, cosine=True, rectified=True, width=64, blocks=6),
        CltrConfig("resnet18", 32, 32, 2, 48, 2, 1, 9),
        CltrConfig("resnet18", 16, 64, 4, 48, 1, 3, 20),
    ],
)
@torch.no_grad()
def test_the_shortcuts_are_exact_for_every_architecture(config):
    is_cltr = isinstance(config, CltrConfig)
    family = CltrFamily() if is_cltr else VLCounterFamily()
    network, pipeline = (
        shaken((Cltr if is_cltr else VLCounter)(config)),
        family.pipeline(config, None),
    )
    inputs = {"tiles": torch.randint(256, (2, pipeline.tile, pipeline.tile, 3), dtype=torch.uint8)}
    if is_cltr:
        inputs["padding"] = torch.tensor([[0, 0], [30, 200]], dtype=torch.int32)
    elif pipeline.classes_per_pass > 1:
        inputs |= {"text": torch.randn(2, 3, 512) / 20, "rivals": torch.randn(2, 5, 512) / 20}
    else:
        inputs["text"] = torch.randn(2, 512) / 20
    deployed = (cltr.DeployedCltr if is_cltr else vlcounter.DeployedVLCounter)(network, pipeline)
    expected = family.run(network, pipeline, inputs).values()
    for actual, plain in zip(deployed(**inputs), expected, strict=True):
        assert_close(actual, plain.numpy(), 2e-5)


def test_a_graph_that_differs_is_not_published(edgecount, crowd, monkeypatch):
    before = contents(crowd)
    forward = cltr._Outputs.forward
    monkeypatch.setattr(cltr._Outputs, "forward", lambda self, a, b: forward(self, a * 1.001, b))
    refused = edgecount("export", "crowd", "--output", crowd, "--precision", "fp32")
    refused.assert_refused("nothing was written", "FP32", "logits")
    assert contents(crowd) == before and list(crowd.parent.iterdir()) == [crowd]


def test_the_users_pictures_are_compared_but_not_kept(edgecount, crowd, tmp_path, monkeypatch):
    (pictures := tmp_path / "pictures").mkdir()
    Image.new("RGB", (200, 200), (255, 0, 255)).save(pictures / "magenta.png")
    before = contents(crowd)
    arguments = ("export", "crowd", "--output", crowd, "--precision", "fp32", "--images", pictures)
    outcome = edgecount(*arguments, "--protocol", "nwpu")
    assert (
        outcome.status == 0
        and "logits" in outcome.out
        and f"edgecount build {crowd}" in outcome.out
    )
    assert "drift is not held to its limit: that takes pictures of 500" in outcome.out
    assert contents(crowd).keys() == before.keys() - {"model.fp16.onnx"}
    assert contents(crowd)["reference.safetensors"] == before["reference.safetensors"]
    assert Bundle.open(crowd).manifest.pipeline.count_padding

    class WrongOnMagenta(exporter.OnnxRuntimeBackend):
        def run_batch(self, inputs):
            outputs = super().run_batch(inputs)
            outputs["points"] += 0.1 * (inputs["tiles"][0, -1, -1].tolist() == [255, 0, 255])
            return outputs

    monkeypatch.setattr(exporter, "OnnxRuntimeBackend", WrongOnMagenta)
    edgecount(*arguments).assert_refused("points_px")


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_with_other_files_is_never_replaced(edgecount, crowd, tmp_path, name):
    (folder := tmp_path / "documents").mkdir()
    (folder / name).write_text("mine")
    edgecount("export", "crowd", "--output", folder).assert_refused(folder, name)
    assert contents(folder) == {name: b"mine"}
    (crowd / "notes.txt").write_text("mine")
    edgecount("export", "crowd", "--output", crowd).assert_refused("notes.txt")


def test_wrong_usage(edgecount, small_vlcounter, tmp_path):
    for arguments, words in [
        (("crowd", "--classes", "cars"), "only people"),
        (("crowd", "--precision", "fp8"), "fp32, fp16"),
        (("crowd", "--protocol", "carpk"), "jhu, nwpu"),
        ((small_vlcounter,), "--classes"),
        ((small_vlcounter, "--compete"), "compete only in objects"),
    ]:
        edgecount("export", *arguments, "--output", tmp_path / "b").assert_refused(words, status=2)
    assert not list(tmp_path.iterdir())


def test_classes_change_only_the_manifest(edgecount, small, small_vlcounter, photo):
    before = contents(small)
    outcome = edgecount("classes", small, "--add", "Sheep,APPLE", "--remove", "car")
    assert outcome.out.split() == ["apples", "sheep"]
    assert_close(
        Bundle.open(small).find_class("sheep").vector,
        golden("vlcounter", "clip_text")["embedding"][2],
        1e-5,
    )
    assert all(contents(small)[name] == before[name] for name in before if name != "manifest.json")
    edgecount("count", small, photo, "--class", "cars").assert_refused("'cars'", "apples, sheep")
    everything = edgecount("classes", small, "--remove", "sheep", "--remove", "apples")
    everything.assert_refused("at least one", status=2)


def test_classes_come_only_from_the_bundles_own_text_tower(
    edgecount, small, vlcounter_bundle, vlcounter_pth, tmp_path
):
    edgecount("classes", small, "--add", "x", "--model", vlcounter_pth).assert_refused("text tower")
    bundle = linked_copy(vlcounter_bundle, tmp_path / "golden")
    assert edgecount("classes", bundle, "--remove", "cars", "--add", "Car").out.split() == [
        "apple",
        "car",
    ]
    assert_close(
        Bundle.open(bundle).find_class("cars").vector,
        golden("vlcounter", "tile")["text_embedding"][1],
        1e-5,
    )


def test_names_in_any_spelling_are_one_class(edgecount, small, photo):
    assert (
        edgecount("classes", small, "--add", " Crème  Brûlée ").out.splitlines()[-1]
        == "crème brûlée"
    )
    for name in ("CRÈME BRÛLÉES", unicodedata.normalize("NFD", "crème brûlée")):
        assert Bundle.open(small).find_class(name).name == "crème brûlée"


def test_no_plural_holds_for_later_classes_too(edgecount, small_vlcounter, tmp_path):
    arguments = (
        "--output",
        tmp_path / "b",
        "--classes",
        "rice",
        "--no-plural",
        "--precision",
        "fp32",
    )
    assert edgecount("export", small_vlcounter, *arguments).status == 0
    edgecount("classes", tmp_path / "b", "--add", "lego")
    assert [entry.phrase for entry in Bundle.open(tmp_path / "b").manifest.classes] == [
        "rice",
        "lego",
    ]
