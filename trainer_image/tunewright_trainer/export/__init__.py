"""Saves and verifies the trained model. It takes weights and a probe, and knows no strategy."""
