"""This package serves the read-only page of `broker web`, as an ordinary client of the daemon."""
