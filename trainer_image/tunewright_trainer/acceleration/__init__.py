"""What the fast paths of training and generation share. Only `cuda_graphs` needs a GPU to run."""
