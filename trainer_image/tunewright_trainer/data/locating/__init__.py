"""From a source's URI to its files. `sources` is the way in."""
