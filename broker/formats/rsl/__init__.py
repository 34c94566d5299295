"""Globus RSL and ARC's xRSL: one syntax with two vocabularies."""

from broker.formats.rsl.requests import read, recognises

__all__ = ["read", "recognises"]
