"""The kernels of belief propagation and forward-backward."""
