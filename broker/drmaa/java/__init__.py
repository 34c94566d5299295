"""The Java binding of DRMAA 1.0: its sources, and how they become a jar."""
