"""Gradient descent on the label energy of a SPEN."""
