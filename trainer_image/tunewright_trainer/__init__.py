"""What runs on Ray. Its only input is a run document; its outputs are reports and a directory.

`driver` is the way in, from a RayJob (`__main__`) and from `tunewright run` alike.
"""
