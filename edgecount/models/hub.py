"""Pretrained weights from the Hugging Face hub, which keeps them in its own cache."""

from safetensors.torch import load_file

from edgecount.models.family import Weights
from edgecount.runtime.errors import CheckpointError, first_line

CLIP_NAME = "ViT-B-16-quickgelu/openai"
# The repository that open_clip loads for that name.
_CLIP_REPOSITORY = "timm/vit_base_patch16_clip_224.openai"


def clip_weights() -> Weights:
    """OpenAI's CLIP ViT-B/16, both towers, under open_clip's names."""
    return _download(_CLIP_REPOSITORY, "open_clip_model.safetensors")


def imagenet_weights(backbone: str) -> Weights:
    recipe = "a1" if backbone.startswith("resnet") else "e2400_r224"
    return _download(f"timm/{backbone}.{recipe}_in1k", "model.safetensors")


def _download(repository: str, file: str) -> Weights:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path = try_to_load_from_cache(repository, file)
    try:
        return load_file(path if isinstance(path, str) else hf_hub_download(repository, file))
    except Exception as error:  # The hub's client raises its HTTP library's errors as they are.
        raise CheckpointError(
            f"cannot get {repository} from huggingface.co: {first_line(error)}"
        ) from error
