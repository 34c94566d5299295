"""What the code that brings environments and data sets to a site may use of that site's agent."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from broker.model.errors import BrokerError
from broker.model.ids import JobId
from broker.model.inventory import Inventory
from broker.model.resources import Shape
from broker.model.sites import SiteSettings
from broker.model.views import Transfer
from broker.remote.login import Login
from broker.remote.spool import Spool
from broker.staging.executor import UserExecutor


class SiteUnsuitableError(BrokerError):
    """These jobs cannot run at this site, and should try another. Any other error is tried again here."""


class SiteAccess(NamedTuple):
    name: str
    login: Login
    spool: Spool
    settings: Callable[[], SiteSettings]
    inventory: Callable[[], Inventory | None]
    executor_of: Callable[[str], UserExecutor]
    # The shapes of the allocations at the site, from the start of their upload until their sweep.
    shapes_in_use: Callable[[], Iterable[Shape]]
    # While the block runs, `ps`, `why` and `wait` show the transfer's activity and bytes for these jobs.
    track: Callable[[Sequence[JobId], str], AbstractContextManager[Transfer]]
    # This tells the engine that the site has gained or lost an environment or a data set.
    on_change: Callable[[], None]
