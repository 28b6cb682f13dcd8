"""Runs the loops of a `Program` on data, and lowers its formulas to array expressions."""
