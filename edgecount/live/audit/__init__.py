"""Playing a recording against a camera's lines, to show how far its totals can be trusted."""
