"""Read and write JSDL 1.0, with the POSIX, HPC Profile, SPMD and sweep extensions. See docs/jsdl.md."""

from broker.formats.jsdl.reader import read
from broker.formats.jsdl.writer import write

__all__ = ["read", "write"]
