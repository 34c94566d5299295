"""Transfers files from and to the servers that URLs name. Each protocol has one module."""
