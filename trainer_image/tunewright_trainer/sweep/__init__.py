"""HyperSweep. `job` is the place to start reading; only `tuning` and `trainable` run on Ray.

The driver keeps the `store` of trials, and a `sampler` picks each new one's `settings`. On every
worker a Tune actor has a `crew` of training processes, each of which is a `rank`.
"""
