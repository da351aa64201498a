"""Training. Start reading at `loop`. Only `launch`, `ray_train*` and `worker` know Ray."""
