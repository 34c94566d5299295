"""This package is the `broker` command. Slow modules are imported late, to keep its start-up short."""
