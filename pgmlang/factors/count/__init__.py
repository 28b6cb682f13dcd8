"""Counts: any function of one sum of whole numbers, such as `sum(y) <= 3`."""
