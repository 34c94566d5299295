"""DRMAA for programs: the bindings in c/ and java/, which carry calls to the daemon."""
