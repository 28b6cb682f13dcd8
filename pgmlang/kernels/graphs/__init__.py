"""What kernels do to any factor graph: adjacency, spanning forests, tables and arc consistency."""
