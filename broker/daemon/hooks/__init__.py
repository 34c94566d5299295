"""The completion hook: when it runs, and what it is told."""
