"""The driver, and a file for each kind that runs the job from start to end."""
