"""The kernels of Gibbs sampling and simulated annealing."""
