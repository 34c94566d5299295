"""This package turns selected jobs into the rows of a page, and keeps the totals that stand above it."""
