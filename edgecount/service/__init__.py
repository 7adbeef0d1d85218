"""Counting for other programs: `serve`, and model repositories for Triton. Needs no torch."""
