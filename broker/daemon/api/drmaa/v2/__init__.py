"""DRMAA 2: named sessions, monitoring and events, on the core that DRMAA 1 has."""
