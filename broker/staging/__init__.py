"""Moves a job's files: a snapshot at the submit, an upload, and the results. See docs/staging.md."""
