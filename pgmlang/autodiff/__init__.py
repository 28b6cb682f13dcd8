"""Builds array expressions, evaluates them, and differentiates them."""
