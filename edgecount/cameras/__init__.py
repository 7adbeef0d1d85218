"""Sources, their frames and times, the check of the view, and secrets in URLs."""
