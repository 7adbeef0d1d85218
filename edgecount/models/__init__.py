"""The PyTorch networks, their checkpoints, text embeddings and the starter weights."""
