"""Measures the `site://` inputs of a submit, so that placement can count them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from broker.model.errors import BrokerError
from broker.model.resources import Freight
from broker.model.spec import JobSpec
from broker.remote.login import Login
from broker.staging.inputs.paths import variants
from broker.staging.servers.site import SiteServer
from broker.staging.store.site_packs import LARGE
from broker.staging.urls import Address

PATIENCE_S = 5  # A submit waits this long for all its sizes. Those that are still unknown then count as 0.


async def with_site_sizes(
    specs: Sequence[JobSpec], freight: list[tuple[Freight, ...]], login_of: Callable[[str], Login]
) -> list[tuple[Freight, ...]]:
    """The first job of an array stands for all of them."""
    sources = {
        at: _site_sources(specs[at])
        for at, its in enumerate(freight)
        if any(each.key.startswith("site://") for each in its)
    }
    sizes = dict.fromkeys((address for its in sources.values() for address in its), 0)
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_S):
            for address in sizes:
                with suppress(BrokerError):
                    await (server := SiteServer(login_of)).open(address)
                    sizes[address] = await server.size(address)

    def measured(at: int, each: Freight) -> Freight:
        size = sum(sizes[address] for address in sources.get(at, ()) if address.server == each.key)
        return Freight(each.key, size) if size >= LARGE else each  # Small sizes would only split shapes.

    return [tuple(measured(at, each) for each in its) for at, its in enumerate(freight)]


def _site_sources(spec: JobSpec) -> set[Address]:
    _, job = next(variants(spec))
    return {Address.parse(url) for each in job.inputs if (url := each.source or "").startswith("site://")}
