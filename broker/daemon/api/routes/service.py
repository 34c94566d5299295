"""Routes about the daemon itself: its status, a stop, and a reload of its config."""

import os
from importlib.metadata import version

from broker.config.settings import load_settings
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.hooks.notifications import check_config_urls
from broker.formats.reading import Mappings
from broker.model.callers import Caller
from broker.model.errors import WrongStateError
from broker.model.views import DaemonStatus
from broker.staging.threads import in_thread

routes = Routes()


@routes.get("/v1/status")
async def status(daemon: Daemon) -> DaemonStatus:
    """Whether the daemon is there, and whether it can commit."""
    return DaemonStatus(version("gridbroker"), os.getpid(), daemon.metrics_address, daemon.loop.problem)


@routes.get("/v1/mappings")
async def list_mappings(daemon: Daemon) -> Mappings:
    """The config's `[portable]` tables, for a client that translates a script and cannot read the config."""
    return daemon.settings.portable


@routes.post("/v1/stop")
async def stop(daemon: Daemon, caller: Caller) -> None:
    """Stop the daemon. Jobs carry on at the sites."""
    caller.check_admin("stop it")
    daemon.stopping.set()


@routes.post("/v1/reload")
async def reload(daemon: Daemon, caller: Caller) -> None:
    """Read the config again. A bad one is refused, and the old one stays."""
    caller.check_admin("reload its config")
    settings, old = await in_thread(load_settings, daemon.paths.config), daemon.settings
    for what, before, after in (
        (
            "`user` under [service]",
            old.service and old.service.user,
            settings.service and settings.service.user,
        ),
        ("[metrics]", old.metrics_listen, settings.metrics_listen),
        ("`url` under [store]", old.store.url, settings.store.url),
    ):
        if before != after:
            raise WrongStateError(
                f"{what} has changed, which takes a restart; run `broker stop`, which loses no job"
            )
    await check_config_urls(settings)
    await daemon.agents.configure(settings)
    await daemon.hooks.configure(settings)
