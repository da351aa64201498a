"""The scores of an answer, and the metric that picks the best checkpoint or trial."""
