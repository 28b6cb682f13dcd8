"""The kernels of variable elimination and the junction tree."""
