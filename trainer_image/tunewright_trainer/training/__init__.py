"""Training. Start reading at `loop`. Only `launch` and `worker` know Ray."""
