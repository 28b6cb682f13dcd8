"""Compiles, caches and runs numba kernels, on one thread or several."""
