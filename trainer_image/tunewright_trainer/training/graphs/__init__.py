"""The fast path of training: micro-batches that are replayed from CUDA graphs."""
