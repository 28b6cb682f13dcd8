"""Training and prediction on a Dask cluster. Nothing here imports `distributed` until a cluster is asked for."""
