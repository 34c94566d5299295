"""This package holds the plain typed data that all other packages share."""
