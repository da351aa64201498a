"""What the fast paths of training and generation share. Only capturing a graph needs a GPU."""
