"""Factors that are tables: evaluating them, merging them, and finding the Potts and truncated-linear ones."""
