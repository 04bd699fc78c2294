"""Restoration from arrays to arrays. `algorithm` has the steps, and `execution` the threads."""
