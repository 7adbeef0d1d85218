"""Labelled pictures: reading their layouts, writing suggestions, and recognising their files."""
