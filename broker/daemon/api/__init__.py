"""The HTTP API on the socket and the TLS port, and the DRMAA calls that it carries."""
