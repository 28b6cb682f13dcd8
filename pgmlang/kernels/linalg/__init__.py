"""Dense and sparse products, and the vector steps of the optimisers."""
