"""File systems by URI, artifacts of several files, and the run directory."""
