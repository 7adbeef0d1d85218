"""Training VLCounter."""
