"""Whether a graph or an engine gives the answers that it should."""
