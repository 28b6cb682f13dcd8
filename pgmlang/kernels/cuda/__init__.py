"""CUDA kernels, and the arrays that they work on. CuPy is imported only when a device is opened."""
