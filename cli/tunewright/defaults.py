"""What the command and the Python API share of their defaults."""

from pathlib import Path

WORKDIR = Path(".tunewright")
