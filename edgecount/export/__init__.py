"""From a network to a verified bundle of ONNX graphs."""
