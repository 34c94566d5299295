"""Routes for health probes. Anyone can reach them on the metrics port, so they answer in fixed words."""

import time

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.errors import UnavailableError

routes = Routes()

STALLED_AFTER_S = 60


@routes.get("/healthz")
async def healthy(daemon: Daemon) -> str:
    """Whether the main loop turns. If not, a restart may help."""
    if time.monotonic() - daemon.loop.stepped_at > STALLED_AFTER_S:
        raise UnavailableError("the main loop has stalled; restart the daemon, which loses no job")
    return "ok"


@routes.get("/readyz")
async def ready(daemon: Daemon) -> str:
    """Whether a submit would be committed. Sites that are down do not count, since jobs can wait for them."""
    if daemon.stopping.is_set():
        raise UnavailableError("the daemon is stopping")
    if daemon.loop.problem:
        raise UnavailableError("the daemon cannot commit; see its log")
    return await healthy(daemon)
