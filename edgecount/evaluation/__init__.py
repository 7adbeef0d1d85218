"""Labelled data, accuracy and latency."""
