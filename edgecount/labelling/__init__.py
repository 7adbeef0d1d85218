"""Getting a site's frames and their labels: `capture` and `label`. Needs no torch."""
