"""From a user's URI to token ids, for every kind of job.

`locating` finds the files and `reading` their rows. `detection` picks the `layout` that makes a
sample of a row. `prompts` and `encoding` turn samples into ids, in `chunks`, and `prepare` stores
them.
"""
