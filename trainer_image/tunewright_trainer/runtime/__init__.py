"""What a job needs of its surroundings: Ray, devices, signals, logs and reports."""
