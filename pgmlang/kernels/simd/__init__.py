"""Vector arithmetic that numba lacks."""
