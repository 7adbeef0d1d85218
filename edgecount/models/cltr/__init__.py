"""CLTR: heads in a crowd, as points."""
