"""Jobs on a cluster, reached with the user's own kubectl."""
