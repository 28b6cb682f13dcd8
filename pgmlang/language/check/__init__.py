"""Checks names, types and axes: from a syntax tree to a `Program`."""
