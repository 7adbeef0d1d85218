"""Training CLTR."""
