"""From a file's bytes to rows, with no cell retyped. `reader` is the way in."""
