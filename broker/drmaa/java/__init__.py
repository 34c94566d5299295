"""This package holds the sources of the DRMAA 1.0 Java binding, and builds them into a jar."""
