"""The state machine: events in, changes and actions out."""
