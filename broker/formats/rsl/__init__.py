"""Read Globus RSL and ARC's xRSL, which have one syntax and two vocabularies."""

from broker.formats.rsl.reader import read, recognises

__all__ = ["read", "recognises"]
