"""All routes of the API, and the aiohttp application that serves them."""

from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from broker.daemon.api import openapi
from broker.daemon.api.drmaa import calls as drmaa1
from broker.daemon.api.drmaa.v2 import route as drmaa2
from broker.daemon.api.router import MAX_REQUEST_BYTES, Route, Routes, refusal
from broker.daemon.api.routes import (
    controls,
    data_sets,
    diagnosis,
    events,
    files,
    health,
    job_files,
    jobs,
    logs,
    native_jobs,
    relay,
    search,
    service,
    site_check,
    sites,
    submit,
    transfers,
    usage,
)
from broker.daemon.context import Daemon
from broker.model.errors import NotFoundError

_MODULES = (
    *(service, drmaa2, data_sets, diagnosis, files, health, native_jobs, transfers, usage, job_files, relay),
    *(submit, jobs, logs, controls, events, search, sites, site_check, drmaa1),
)
ALL_ROUTES = Routes(route for module in _MODULES for route in module.routes)


@ALL_ROUTES.get("/v1/openapi.json")
async def describe_api(daemon: Daemon) -> dict[str, Any]:
    """This document."""
    return openapi.describe(ALL_ROUTES, version("gridbroker"))


def application(daemon: Daemon, served: Iterable[Route]) -> web.Application:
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
