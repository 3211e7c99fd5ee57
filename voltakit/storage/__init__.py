"""Staged writes, the cache, and arrays too large for memory."""
