"""Hyperparameter search. `controller` decides, on the driver; `worker` trains, on each worker."""
