"""Serve typed functions over HTTP."""

import inspect
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from aiohttp import web

from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import BrokerError, ForbiddenError, InvalidError, NotFoundError, UnavailableError
from broker.model.units import MIB
from broker.model.views import Problem
from broker.tasks import describe_failure

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

CALLER = "caller"  # Each listener stores the caller in a request under this key.
MAX_REQUEST_BYTES = 64 * 1024 * 1024
_STATUSES = {
    InvalidError.code: 400,
    ForbiddenError.code: 403,
    NotFoundError.code: 404,
    UnavailableError.code: 503,
}


@dataclass
class Route:
    """A route's function takes the daemon, then `caller`, `body`, path names and query parameters.

    A generator is sent as a stream of JSON lines, or of raw bytes if it yields bytes. One that yields lists
    is sent as one JSON array, with a line for each list. A function that takes a `socket` is served as a
    WebSocket.
    """

    method: str
    path: str
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        self.types = get_type_hints(self.function, include_extras=True)
        del self.types["daemon"]
        self.takes_caller = bool(self.types.pop("caller", None))
        self.takes_socket = bool(self.types.pop("socket", None))
        self.result = self.types.pop("return")
        self.body = self.types.pop("body", None)
        self.streams = inspect.isasyncgenfunction(self.function)
        if self.streams:
            self.result = get_args(self.result)[0]
        self.streams_array = self.streams and get_origin(self.result) is list

    async def handle(self, daemon: Daemon, request: web.Request) -> web.StreamResponse:
        try:
            caller: Caller | None = request.get(CALLER)
            if not caller or not (service := daemon.settings.service):
                return await self._answer(daemon, request)
            if caller.is_admin and self.takes_caller:
                log.info("administrator %s: %s %.500r", caller.name, self.method, request.path_qs)
            with daemon.limits.admitting(caller.name, service):
                return await self._answer(daemon, request.clone(client_max_size=service.max_request))
        except BrokerError as error:
            return refusal(error)
        except Exception as error:
            log.exception("%s %s", self.method, self.path)
            return _json(Problem("internal", describe_failure(error)), 500)

    async def _answer(self, daemon: Daemon, request: web.Request) -> web.StreamResponse:
        arguments = await self._arguments(request)
        if self.takes_socket:
            return await self._upgrade(request, partial(self.function, daemon, **arguments))
        if self.streams:
            return await self._stream(request, self.function(daemon, **arguments))
        result = await self.function(daemon, **arguments)
        return (
            web.Response(body=result, content_type=self.media_type) if self.result is bytes else _json(result)
        )

    async def _arguments(self, request: web.Request) -> dict[str, Any]:
        arguments = {"caller": request[CALLER]} if self.takes_caller else {}
        for name, text in (*request.query.items(), *request.match_info.items()):
            if not (kind := self.types.get(name)):
                raise InvalidError(
                    f"{self.path} has no parameter {name!r}; it takes: {', '.join(self.types) or 'none'}"
                )
            try:
                value = request.query.getall(name) if get_origin(kind) is tuple else text
                arguments[name] = msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError as error:
                raise InvalidError(f"the parameter {name} cannot be {text!r}: {error}") from None
        if self.body:
            try:
                data = await request.read()
                arguments["body"] = data if self.body is bytes else msgspec.json.decode(data, type=self.body)
            except web.HTTPRequestEntityTooLarge:
                most = f"{request.client_max_size / MIB:.3g} MiB"
                raise InvalidError(f"a request is at most {most}; submit fewer jobs at once") from None
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise InvalidError(f"the request is not as /v1/openapi.json describes it: {error}") from None
        return arguments

    async def _upgrade(
        self, request: web.Request, serve: Callable[..., Awaitable[None]]
    ) -> web.StreamResponse:
        """A refusal goes out as a text message, because clients hide the body of a failed handshake."""
        socket = web.WebSocketResponse(compress=False)
        if "Origin" in request.headers:  # Any page could have a browser connect with its user's certificate.
            raise ForbiddenError(f"{self.path} is not for web pages")
        if not socket.can_prepare(request):
            raise InvalidError(f"{self.path} is a WebSocket; connect to it as one")
        await socket.prepare(request)
        with suppress(ConnectionError):
            try:
                await serve(socket=socket)
            except BrokerError as error:
                await socket.send_str(msgspec.json.encode(Problem(error.code, str(error))).decode())
        return socket

    async def _stream(self, request: web.Request, items: AsyncGenerator[Any, None]) -> web.StreamResponse:
        """The status goes out with the first item, so an error before that item still gets its own status."""
        raw = self.result is bytes or self.streams_array
        items = _array_lines(items) if self.streams_array else items
        response = web.StreamResponse(headers={"Content-Type": self.media_type})
        async with aclosing(items):
            with suppress(ConnectionError):
                try:
                    async for item in items:
                        await response.prepare(request)
                        await response.write(
                            item if raw else b"\n" if item is None else msgspec.json.encode(item) + b"\n"
                        )
                except BrokerError:
                    if not response.prepared:
                        raise
                    if request.transport:
                        request.transport.abort()  # A broken stream makes the client ask again.
        return response

    @property
    def media_type(self) -> str:
        if self.result is bytes:
            return "application/octet-stream"
        return "application/x-ndjson" if self.streams and not self.streams_array else "application/json"


class Routes(list[Route]):
    def get(self, path: str) -> Callable[[Function], Function]:
        return self._adder("GET", path)

    def post(self, path: str) -> Callable[[Function], Function]:
        return self._adder("POST", path)

    def _adder(self, method: str, path: str) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self.append(Route(method, path, function))
            return function

        return add


async def _array_lines(parts: AsyncGenerator[list[Any], None]) -> AsyncGenerator[bytes, None]:
    opening = b"["
    async with aclosing(parts):
        async for part in parts:
            if part:
                yield opening + msgspec.json.encode(part)[1:-1] + b"\n"
                opening = b","
    yield b"[]\n" if opening == b"[" else b"]\n"


def refusal(error: BrokerError) -> web.Response:
    return _json(
        Problem(error.code, str(error).encode(errors="replace").decode()), _STATUSES.get(error.code, 409)
    )


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
