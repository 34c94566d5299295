"""This package answers a search with one page of jobs, at a cost that follows what has changed."""
