"""From a file's bytes to rows, with no cell retyped. Start reading at `reader`."""
