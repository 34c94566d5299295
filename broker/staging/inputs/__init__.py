"""Finds the files that a job's inputs name."""
