"""From what a camera's `source` names to its frames."""
