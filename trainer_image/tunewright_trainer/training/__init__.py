"""Training. `loop` is the place to start reading; only `launch` and `worker` know Ray."""
