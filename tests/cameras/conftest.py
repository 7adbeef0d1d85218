from tests.live.conftest import clip, mjpeg, no_greeting

__all__ = ["clip", "mjpeg", "no_greeting"]
