"""DRMAA's rules. The bindings in broker/drmaa only carry calls here."""
