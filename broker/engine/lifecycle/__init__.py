"""The steps that take an attempt from its upload to its end."""
