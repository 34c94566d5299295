"""Resolve the environments of a submit."""

from collections.abc import Sequence

from broker.model.inventory import Inventory
from broker.model.spec import JobSpec
from broker.remote.login import HostFacts
from broker.staging.executor import UserExecutor


async def with_resolved_environments(
    specs: Sequence[JobSpec],
    executor: UserExecutor,
    sites: dict[str, tuple[HostFacts | None, Inventory | None]],
) -> list[JobSpec]:
    raise NotImplementedError
