"""The daemon itself, and the application that holds all the routes."""

import os
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from broker.config.settings import load_settings
from broker.daemon.api.drmaa import calls
from broker.daemon.api.drmaa.v2 import route as drmaa2
from broker.daemon.api.routes import (
    controls,
    events,
    files,
    health,
    jobs,
    logins,
    logs,
    openapi,
    site_check,
    sites,
    submit,
    transfers,
    usage,
)
from broker.daemon.api.routes.router import MAX_REQUEST_BYTES, Route, Routes, refusal
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import NotFoundError, WrongStateError
from broker.model.views import DaemonStatus

routes = Routes()


@routes.get("/v1/status")
async def status(daemon: Daemon) -> DaemonStatus:
    """Whether the daemon is there, and whether it can commit."""
    return DaemonStatus(version("gridbroker"), os.getpid(), daemon.metrics_address, daemon.loop.problem)


@routes.post("/v1/stop")
async def stop(daemon: Daemon, caller: Caller) -> None:
    """Stop the daemon. Jobs carry on at the sites."""
    caller.check_admin("stop it")
    daemon.stopping.set()


@routes.post("/v1/reload")
async def reload(daemon: Daemon, caller: Caller) -> None:
    """Read the config again. A bad one is refused, and the old one stays."""
    caller.check_admin("reload its config")
    settings, service = load_settings(daemon.paths.config), daemon.agents.settings.service
    if (settings.service and settings.service.user) != (service and service.user):
        raise WrongStateError(
            "`user` under [service] has changed, which takes a restart; run `broker stop`, which loses no job"
        )
    if settings.metrics_listen != daemon.agents.settings.metrics_listen:
        raise WrongStateError(
            "[metrics] has changed, which takes a restart; run `broker stop`, which loses no job"
        )
    if settings.store.url != daemon.agents.settings.store.url:
        raise WrongStateError(
            "`url` under [store] has changed, which takes a restart; run `broker stop`, which loses no job"
        )
    await daemon.agents.configure(settings)
    await daemon.hooks.configure(settings)


@routes.get("/v1/openapi.json")
async def describe_api(daemon: Daemon) -> dict[str, Any]:
    """This document."""
    return openapi.describe(ALL_ROUTES, version("gridbroker"))


ALL_ROUTES = [
    *routes,
    *drmaa2.routes,
    *files.routes,
    *health.routes,
    *transfers.routes,
    *usage.routes,
    *logins.routes,
    *(
        route
        for module in (submit, jobs, logs, controls, events, sites, site_check, calls)
        for route in module.routes
    ),
]


def application(daemon: Daemon, served: Iterable[Route]) -> web.Application:
    """These routes, and /metrics."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(daemon.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def unknown(request: web.Request) -> web.Response:
        return refusal(
            NotFoundError(f"there is no route {request.method} {request.path}; see /v1/openapi.json")
        )

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    for route in served:
        app.router.add_route(route.method, route.path, partial(route.handle, daemon))
    app.router.add_get("/metrics", metrics)
    app.router.add_route("*", "/{anything:.*}", unknown)
    return app
