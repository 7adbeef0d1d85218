"""Which extra brings which optional library."""

EXTRA_OF_MODULE = {
    "onnxruntime": "cpu",
    **dict.fromkeys(("scipy", "matplotlib", "yaml"), "eval"),
    **dict.fromkeys(("torch", "torchvision", "open_clip", "huggingface_hub", "inflect"), "export"),
    **dict.fromkeys(("onnx", "onnx_graphsurgeon", "polygraphy"), "export"),
}


def install_advice(extra: str) -> str:
    return f"run pip install '.[{extra}]' in edgecount's folder"
