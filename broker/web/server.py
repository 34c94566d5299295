"""Serve the page on loopback, under a path that nobody else on the machine can guess."""

import asyncio
import secrets
import signal
from collections.abc import Callable
from contextlib import aclosing
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web
from aiohttp.typedefs import Handler

from broker.client.connection import Connection
from broker.client.streams import Streams
from broker.model.errors import BrokerError, UnavailableError
from broker.model.views import Problem
from broker.web.data import data_routes, json_response

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
# Any port is accepted, so that `ssh -L` may change it.
_OWN_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def application(daemon: Streams, token: str) -> web.Application:
    """The token is in the path, because a browser would send a cookie to every other port of this host."""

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
            status = 503 if isinstance(error, UnavailableError) else 400
            response = json_response(Problem(error.code, str(error)), status)
        response.headers.update(_HEADERS)
        return response

    async def add_slash(_: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{token}/")

    app = web.Application(middlewares=[guard])
    app.router.add_get(f"/{token}", add_slash)
    for path, handler in data_routes(daemon).items():
        app.router.add_get(f"/{token}/{path}", handler)
    for file in (files("broker.web") / "static").iterdir():
        app.router.add_get(f"/{token}/{file.name.removesuffix('index.html')}", _static(file))
    return app


def _static(file: Traversable) -> Handler:
    text, media_type = file.read_text(encoding="utf-8"), _MEDIA_TYPES[file.name.rpartition(".")[2]]

    async def send(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=media_type)

    return send


async def serve_page(port: int, announce: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. Autostart is off, so an open page cannot restart a stopped daemon."""
    token, stopping = secrets.token_urlsafe(24), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with aclosing(Streams(Connection(autostart=False))) as daemon:
        # A request that the browser has given up is cancelled, so none pile up while the daemon hangs.
        runner = web.AppRunner(
            application(daemon, token), access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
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
