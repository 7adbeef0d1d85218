"""The ways of running a graph."""
