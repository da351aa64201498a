"""The operator: it turns our resources into RayJobs, and what those report into status.

`decide` holds all the logic and `children` all the objects; both are pure. The rest is the
machinery that feeds them: `watching` fills a `cache` and a `queue`, and `reconcile` works that off.
"""
