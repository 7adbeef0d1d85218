from tests.live.conftest import mjpeg, no_greeting

__all__ = ["mjpeg", "no_greeting"]
