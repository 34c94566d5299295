"""The servers that URLs name: one module for each protocol."""
