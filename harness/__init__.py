"""Generated clips, local servers and clients, for the tests and the measuring scripts."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
