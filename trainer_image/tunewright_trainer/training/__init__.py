"""Training. `loop` is the place to start reading; only `launch` knows of Ray."""
