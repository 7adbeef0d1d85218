"""Counting with a bundle. Nothing here imports torch, onnx or a sibling package."""
