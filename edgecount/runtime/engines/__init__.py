"""Building, caching and checking TensorRT engines."""
