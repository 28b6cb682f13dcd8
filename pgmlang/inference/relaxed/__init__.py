"""Gradient inference and mean field, on a continuous relaxation of the variables."""
