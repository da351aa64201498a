"""The object stores. Arrow reads and lists them all, and each cloud's own client uploads.

Arrow's writers cannot abort, so one that fails commits a truncated object. They also hold all that
waits to be sent in memory, and for S3 stop at 10,000 parts of 10 MB.

Credentials come from where each cloud's tools look. A client is imported when it is first needed.
"""
