"""A user's own login lives in their worker, with their keys. The daemon holds a proxy for it."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from msgspec import Struct

from broker.model.errors import BrokerError, NotFoundError
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.states import Health
from broker.remote.login import HostFacts, Login, LoginError, Prompter
from broker.remote.shell import Sink, Source
from broker.remote.spool import library
from broker.staging.executor import LocalExecutor, UserExecutor

REPORT_S = 60  # A certificate can be renewed without notice, so its expiry is reported regularly.
RETRY_S = 2

_hosted: dict[str, tuple[str, Login]] = {}  # In a worker, each ticket maps to a site's name and login.


class Status(Struct):
    health: Health
    reason: str | None
    host: str | None = None
    facts: HostFacts | None = None
    expiry: float | None = None


class LoginProxy(Login):
    def __init__(
        self,
        site: SiteSettings,
        executor: Callable[[], UserExecutor],
        *,
        on_change: Callable[[], None],
        on_connect: Callable[[bool], None],
    ) -> None:
        super().__init__(
            SiteSettings(name=site.name), state_dir="", library="", on_change=on_change, on_connect=on_connect
        )
        self._site, self._executor, self._ticket = site, executor, secrets.token_hex(8)
        self._prelude_problem: str | None = None
        self._heard_from = asyncio.Event()

    @property
    def prelude_problem(self) -> str | None:
        return self._prelude_problem

    async def connect(self, prompter: Prompter | None = None) -> None:
        async def ask(prompt: str, echo: bool) -> str:
            return await prompter(prompt, echo) if prompter else ""

        await self._heard_from.wait()
        await self._note(await self._executor().run(_connect, self._ticket, bool(prompter), ask))

    async def run(self, script: str, *, scheduler: bool = False) -> Reply:
        reply, self._prelude_problem = await self._up().run(_run, self._ticket, script, scheduler)
        return reply

    async def upload(self, script: str, chunks: AsyncIterator[bytes]) -> Reply:
        async def read() -> bytes | None:
            return await anext(chunks, None)

        return await self._up().run(_upload, self._ticket, script, read)

    async def download(self, script: str, sink: Sink) -> Reply:
        return await self._up().run(_download, self._ticket, script, sink)

    async def interact(self, script: str, source: Source, sink: Sink) -> Reply:
        return await self._up().run(_interact, self._ticket, script, source, sink)

    def _up(self) -> UserExecutor:
        if self.health is not Health.UP:
            raise LoginError(f"{self._site.title} is not connected: {self.reason or 'still connecting'}")
        return self._executor()

    async def _keep_connected(self) -> None:
        async def on_connect(worked: bool) -> None:
            self._on_connect(worked)

        while True:
            try:
                await self._executor().run(_host, self._ticket, self._site, self._note, on_connect)
            except (BrokerError, ValueError) as error:
                await self._note(Status(Health.DOWN, str(error)))
            await asyncio.sleep(RETRY_S)

    async def _note(self, status: Status) -> None:
        self.host, self.facts = status.host, status.facts or self.facts
        self.credentials_expire_at = status.expiry if 0 < (status.expiry or 0) < 2**37 else None
        self._heard_from.set()
        self._report(status.health, status.reason and " ".join(status.reason[:2000].split()))


def login_named(site: str) -> Login:
    for name, login in reversed(_hosted.values()):
        if name == site:
            return login
    raise NotFoundError(f"a site:// URL needs a login of your own at {site!r}; see `broker site add --help`")


def _login(ticket: str) -> Login:
    if ticket not in _hosted:
        raise LoginError("the login is closed")
    return _hosted[ticket][1]


def _status(login: Login) -> Status:
    return Status(login.health, login.reason, login.host, login.facts, login.credentials_expire_at)


async def _host(
    executor: LocalExecutor,
    ticket: str,
    site: SiteSettings,
    on_status: Callable[[Status], Awaitable[None]],
    on_connect: Callable[[bool], Awaitable[None]],
) -> None:
    """Keep the login open in the worker, and report its status, until the call is cancelled."""
    changed, tries = asyncio.Event(), list[bool]()
    with suppress(OSError):  # Whatever needs the directory will report the failure.
        os.makedirs(executor.directory, mode=0o700, exist_ok=True)
    login = Login(
        site, state_dir=executor.directory, library=library(), on_change=changed.set, on_connect=tries.append
    )
    _hosted[ticket] = site.title, login
    login.start()
    try:
        while True:
            changed.clear()
            await on_status(_status(login))
            while tries:
                await on_connect(tries.pop())
            with suppress(TimeoutError):
                async with asyncio.timeout(REPORT_S):
                    await changed.wait()
    finally:
        del _hosted[ticket]
        await login.close()


async def _connect(executor: LocalExecutor, ticket: str, attended: bool, prompter: Prompter) -> Status:
    login = _login(ticket)
    await login.connect(prompter if attended else None)
    return _status(login)


async def _run(
    executor: LocalExecutor, ticket: str, script: str, scheduler: bool
) -> tuple[Reply, str | None]:
    login = _login(ticket)
    return await login.run(script, scheduler=scheduler), login.prelude_problem


async def _upload(
    executor: LocalExecutor, ticket: str, script: str, read: Callable[[], Awaitable[bytes | None]]
) -> Reply:
    async def chunks() -> AsyncIterator[bytes]:
        while (chunk := await read()) is not None:
            yield chunk

    return await _login(ticket).upload(script, chunks())


async def _download(executor: LocalExecutor, ticket: str, script: str, sink: Sink) -> Reply:
    return await _login(ticket).download(script, sink)


async def _interact(executor: LocalExecutor, ticket: str, script: str, source: Source, sink: Sink) -> Reply:
    return await _login(ticket).interact(script, source, sink)
