"""Serve the page on loopback, under a path that nobody else on the machine can guess."""

import asyncio
import secrets
import signal
from collections.abc import Callable
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from broker.client import AsyncClient
from broker.config.paths import Paths
from broker.model.errors import BrokerError, UnavailableError
from broker.model.views import Problem
from broker.web.overview import OverviewBuilder

_FILES = {
    "": ("index.html", "text/html"),
    "style.css": ("style.css", "text/css"),
    **{name: (name, "text/javascript") for name in ("page.js", "sites.js", "timeline.js", "parts.js")},
}
# Any port is accepted, so that `ssh -L` may change it.
_OWN_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def application(client: AsyncClient, token: str) -> web.Application:
    """The token is in the path, because a browser would send a cookie to every other port of this host."""
    builder = OverviewBuilder(client)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").partition(":")[0].lower()
        offered = request.raw_path.removeprefix("/").partition("/")[0].encode(errors="replace")
        # Any other host name means that a foreign page is using DNS rebinding.
        if host not in _OWN_HOSTS or not secrets.compare_digest(offered, token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `broker web` printed.\n")
        try:
            response = await handler(request)
        except BrokerError as error:
            response = _json(Problem(error.code, str(error)), 503 if type(error) is UnavailableError else 400)
        response.headers.update(_HEADERS)
        return response

    async def add_slash(_: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{token}/")

    async def overview(_: web.Request) -> web.Response:
        return _json(await builder.overview())

    async def why(request: web.Request) -> web.Response:
        return _json(await client.why(request.match_info["id"]))

    app = web.Application(middlewares=[guard])
    app.router.add_get(f"/{token}", add_slash)
    app.router.add_get(f"/{token}/overview", overview)
    app.router.add_get(f"/{token}/why/{{id}}", why)
    for path, (name, media_type) in _FILES.items():
        app.router.add_get(f"/{token}/{path}", _static(name, media_type))
    return app


def _static(name: str, media_type: str) -> Handler:
    text = (files("broker.web") / "static" / name).read_text(encoding="utf-8")

    async def send(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=media_type)

    return send


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


async def serve_page(paths: Paths, port: int, announce: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. Autostart is off, so an open page cannot restart a stopped daemon."""
    token, stopping = secrets.token_urlsafe(24), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with AsyncClient(paths, autostart=False) as client:
        runner = web.AppRunner(application(client, token), access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await _listen(runner, port)
            announce(f"http://127.0.0.1:{runner.addresses[0][1]}/{token}/")
            await stopping.wait()
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, port: int) -> None:
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
    except OSError as error:
        raise UnavailableError(
            f"cannot serve on port {port} ({error.strerror}); leave --port out to get a free one"
        ) from None
