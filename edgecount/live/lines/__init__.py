"""Following points from frame to frame, and totalling those that cross a line."""
