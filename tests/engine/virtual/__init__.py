"""Virtual sites in virtual time, for the real engine and the real site agent to work on.

tests/engine/contract checks that these sites behave like a real one.
"""

from tests.engine.virtual.grid import VirtualGrid
from tests.engine.virtual.site import cluster

__all__ = ["VirtualGrid", "cluster"]
