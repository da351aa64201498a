"""The files that a BatchInference writes: predictions, their statistics and a preview."""
