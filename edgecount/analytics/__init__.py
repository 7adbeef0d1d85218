"""Tracks, zones, lines, smoothing and alerts: plain objects that are fed results and times."""
