"""The engine against virtual sites that keep the real protocol, and break all that real ones break."""

from tests.engine.virtual.site import cluster
from tests.engine.virtual.universe import Universe

__all__ = ["Universe", "cluster"]
