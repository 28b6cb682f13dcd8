"""The formats of models, evidence, results and checkpoints, one module for each."""
