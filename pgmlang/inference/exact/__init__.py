"""Exact inference: the junction tree, and enumeration."""
