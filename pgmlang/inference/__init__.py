"""The engines for `infer`, `map` and `sample`, one module each, and the registry that names them."""
