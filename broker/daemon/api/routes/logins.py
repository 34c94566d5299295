"""On a shared service, people add their own logins at the sites that the administrator has defined."""

from broker.config.settings import parse_login
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.model.callers import Caller
from broker.model.errors import WrongStateError
from broker.model.views import DetectionRequest

routes = Routes()


@routes.post("/v1/logins")
async def add_login(daemon: Daemon, caller: Caller, body: DetectionRequest) -> None:
    """Add or replace the caller's own login at a site of a shared service."""
    await _shared(daemon).set_login(caller, body.name, parse_login(body.values))


@routes.post("/v1/logins/{name}/remove")
async def remove_login(daemon: Daemon, caller: Caller, name: str) -> None:
    """Forget it. Refused while it has jobs."""
    await _shared(daemon).set_login(caller, name, None)


def _shared(daemon: Daemon) -> MultiuserRegistry:
    if not isinstance(daemon.agents, MultiuserRegistry):
        raise WrongStateError(
            f"this daemon is your own, so its logins are the sites in {daemon.paths.config}"
        )
    return daemon.agents
