"""The engines for `infer`, `map`, `sample`, `fit` and `predict`, and the registry that names them."""
