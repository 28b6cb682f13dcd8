"""Searches for the best assignment: graph cuts, TRW-S and local search."""
