"""A job's memory in the terms that a site counts it in."""

from broker.model.resources import Layout


def memory_for(layout: Layout, per: str) -> int:
    """The bytes of one "cpu", one "node" or the whole "job", as `memory_per` names them."""
    memory = layout.memory_per_node or 0
    return {"cpu": -(-memory // layout.cpus_per_node), "node": memory, "job": memory * layout.nodes}[per]
