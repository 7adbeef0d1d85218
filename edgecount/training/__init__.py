"""Training and fine-tuning both families."""
