"""VLCounter: anything by name, as a density map."""
