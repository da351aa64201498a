"""From a source's URI to its files. Start reading at `listing`."""
