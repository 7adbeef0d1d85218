import json
import os

import msgspec
import pytest
import torch
from safetensors.torch import save_file

from edgecount.models.checkpoint import STARTERS, Description, load_checkpoint, save_checkpoint
from edgecount.models.vlcounter.family import VLCounterFamily
from edgecount.runtime.bundle import READY
from edgecount.runtime.errors import CheckpointError
from tests.golden.make_checkpoint import make_state_dict
from tests.support import GOLDEN


def manifest(family):
    return json.loads((GOLDEN / family / "manifest.json").read_text())


@pytest.fixture(scope="module")
def authors():
    """The authors' CLTR layout, cut down to one encoder layer and a stride of 8."""
    listing = manifest("cltr")
    dropped = ("layer3", "layer4", *(f"coder.layers.{n}" for n in range(1, 6)))
    listing["tensors"] = [t for t in listing["tensors"] if not any(d in t["key"] for d in dropped)]
    weights = make_state_dict(listing)
    weights["module.input_proj.weight"] = weights["module.input_proj.weight"][:, :512].clone()
    return weights


def saved(tmp_path, weights):
    torch.save({"state_dict": weights}, tmp_path / "model.pth")
    return tmp_path / "model.pth"


@pytest.mark.parametrize(
    ("key", "prefix"),
    [
        ("model", "module."),
        ("state_dict", "model."),
        (None, "_orig_mod."),
        (None, "model._orig_mod."),
    ],
)
def test_weights_load_as_other_tools_wrap_them(authors, tmp_path, key, prefix):
    weights = {prefix + name.removeprefix("module."): value for name, value in authors.items()}
    torch.save({key: weights, "epoch": 3} if key else weights, path := tmp_path / "wrapped.pth")
    wrapped, plain = (load_checkpoint(each).network for each in (path, saved(tmp_path, authors)))
    torch.testing.assert_close(wrapped.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_bundle_in_place_of_a_checkpoint_is_told_what_to_give():
    with pytest.raises(CheckpointError, match=r"is a bundle.*exported from: people$"):
        load_checkpoint(READY / "people")


def test_the_public_codes_names_and_sizes_load_too(authors, tmp_path):
    weights = {key.replace("bbox_embed", "point_embed"): value for key, value in authors.items()}
    weights["module.query_embed.weight"] = weights["module.query_embed.weight"][:500]
    weights["module.backbone.0.body.bn1.num_batches_tracked"] = torch.tensor(3)
    network = load_checkpoint(saved(tmp_path, weights)).network
    config = network.config
    assert (config.queries, config.stride, config.decoder_layers) == (500, 8, 1)
    assert network.point_embed.layers[2].weight.equal(weights["module.point_embed.layers.2.weight"])


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("bbox_embed.layers.2.bias", None, "'point_embed.layers.2.bias' is missing"),
        ("query_embed.weight", None, "lacks 'query_embed.weight'"),
        ("backbone.1.row_embed.weight", torch.zeros(2), "'backbone.1.row_embed.weight' is unknown"),
        ("class_embed.bias", torch.zeros(3), "'class_embed.bias' is of another shape"),
        ("class_embed.bias", torch.full((2,), torch.nan), "'class_embed.bias' is not finite"),
    ],
)
def test_loading_is_strict(authors, tmp_path, key, value, words):
    weights = {k: v for k, v in (authors | {f"module.{key}": value}).items() if v is not None}
    with pytest.raises(CheckpointError, match=f"model.pth: .*{words}"):
        load_checkpoint(saved(tmp_path, weights))


@pytest.mark.parametrize(
    ("dropped", "switch"),
    [
        ("v_enc.text_proj", "prompts_see_text"),
        ("attn_", "lat"),
        ("proj", "sasc"),
        ("decoder.4.gn", ""),
    ],
)
def test_vlcounter_ablations_are_recognised(dropped, switch):
    weights = {
        entry["key"]: torch.empty(entry["shape"], device="meta")
        for entry in manifest("vlcounter")["tensors"]
        if not entry["key"].startswith((dropped, "t_enc."))
    }
    config, weights = VLCounterFamily().from_authors(weights)
    assert [name for name, value in msgspec.to_builtins(config).items() if not value] == [
        *switch.split(),
        "cosine",
        "rectified",
    ]
    with torch.device("meta"):
        assert weights.keys() == VLCounterFamily().build(config).state_dict().keys()


def test_pickled_code_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(CheckpointError, match="pickled objects"):
        load_checkpoint(saved(tmp_path, MakesFolder()))
    assert not (tmp_path / "ran").exists()


def test_bad_files_get_one_line_and_no_bundle(edgecount, authors, tmp_path):
    whole = saved(tmp_path, authors).read_bytes()
    (tmp_path / "cut.pth").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "cut.safetensors").write_bytes(STARTERS["crowd"].read_bytes()[:100_000])
    (tmp_path / "page.pth").write_text("<html>Download quota exceeded</html>")
    (tmp_path / "empty.pth").touch()
    (tmp_path / "folder").mkdir()
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pth")
    torch.save([1, 2], tmp_path / "list.pth")
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    save_checkpoint(
        tmp_path / "new.safetensors", Description(format=2, family="cltr", config={}), {}, {}
    )
    before = set(tmp_path.iterdir())
    for name, cause in {
        "absent.pth": "no such file",
        "cut.pth": "truncated",
        "cut.safetensors": "truncated",
        "page.pth": "not a checkpoint",
        "empty.pth": "not a checkpoint",
        "folder": "directory",
        "other.pth": "another model",
        "other.safetensors": "another model",
        "list.pth": "no state_dict",
        "new.safetensors": "newer edgecount",
    }.items():
        edgecount("export", tmp_path / name, "--output", tmp_path / "b").assert_refused(name, cause)
    assert set(tmp_path.iterdir()) == before


def test_our_own_format_keeps_everything(authors, tmp_path):
    first = load_checkpoint(saved(tmp_path, authors))
    description = msgspec.structs.replace(first.description, threshold=0.41)
    path, text = tmp_path / "ours.safetensors", {"tower": torch.ones(2)}
    save_checkpoint(path, description, first.network.state_dict(), text)
    second = load_checkpoint(path)
    assert second.description == description
    torch.testing.assert_close(
        second.network.state_dict(), first.network.state_dict(), rtol=0, atol=0
    )
    torch.testing.assert_close(second.text_weights, text)
