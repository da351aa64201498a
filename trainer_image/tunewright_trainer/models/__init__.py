"""Locates, loads and runs models, tokenizers and adapters, for training and inference alike."""
