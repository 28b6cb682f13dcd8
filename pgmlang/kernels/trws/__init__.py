"""The kernels of sequential tree-reweighted message passing."""
