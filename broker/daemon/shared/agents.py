"""The agents of a shared service: one for each community account, and one for each user's own login."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from broker.config.settings import Settings
from broker.daemon.agents import Agents
from broker.daemon.identity import caller_of
from broker.daemon.loop import Loop
from broker.daemon.metrics import Metrics
from broker.daemon.shared import roster
from broker.daemon.shared.hosting import HostedLogin
from broker.daemon.shared.spawner import is_person
from broker.daemon.shared.workers import Workers
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError, InvalidError, NotFoundError, WrongStateError
from broker.model.events import Event
from broker.model.sites import SiteSettings, holder_of
from broker.remote.login import Login
from broker.staging.executor import UserExecutor
from broker.store import logins
from broker.store.store import Store


class SharedAgents(Agents):
    def __init__(
        self,
        settings: Settings,
        installation: str,
        state_dir: str,
        loop: Loop,
        timers: AsyncIOScheduler,
        metrics: Metrics,
        store: Store,
        spawner: socket.socket,
    ) -> None:
        super().__init__(settings, installation, state_dir, loop, timers, metrics, store)
        self._store, self._workers = store, Workers(spawner, installation)
        self._users: dict[str, Caller] = {}  # those who have had work here since the start
        self._own: dict[tuple[str, str], Mapping[str, Any]] | None = None

    def executor(self, owner: str) -> UserExecutor:
        return self._workers.of(owner)

    async def start_over(self) -> list[Event]:
        if self._own is None:
            self._own = dict(await self._store.read(logins.every))
            owners = {entry.submission.owner for entry in self._loop.world.entries.values()}
            self._look_up(owners, self.settings)
            self._wanted = self._logins(self.settings)
        return await super().start_over()

    async def configure(self, settings: Settings) -> None:
        self._look_up(set(self._users), settings)
        await super().configure(settings)

    async def enrol(self, caller: Caller) -> None:
        """A user's logins are opened when they first need them, and follow their groups."""
        if is_person(caller.uid) and self._users.get(caller.name) != caller:
            async with self._configuring:
                self._users[caller.name] = caller
                await self._adopt(self.settings)
        elif self._configuring.locked():  # perhaps for this caller
            async with self._configuring:
                pass

    def key_for(self, caller: Caller, name: str) -> str:
        for site in self._wanted.values():
            if site.admits(caller.name) and name in (site.title, site.name):
                return site.name
        if caller.is_admin and name in self._agents and not holder_of(name):
            return name
        self._site_for(caller, name)
        raise NotFoundError(f"you have no login at {name}; add one with `broker site add {name} --user NAME`")

    async def set_login(self, caller: Caller, name: str, keys: Mapping[str, Any] | None) -> None:
        self.executor(caller.name)
        await self.enrol(caller)
        site = self._site_for(caller, name)
        if not site.host:
            raise InvalidError(f"{name} is the gateway itself, where your jobs run as you; it needs no login")
        async with self._configuring:
            assert self._own is not None, "the daemon has started"
            old, known = (
                self._own.get((caller.name, name)),
                self._loop.world.sites.get(f"{name}@{caller.name}"),
            )
            if keys is None and old is None:
                raise NotFoundError(f"you have no login of your own at {name}; see `broker sites`")
            moves = keys is None or any(keys.get(key) != (old or {}).get(key) for key in ("user", "spool"))
            if moves and known and (count := known.states.total()):
                raise WrongStateError(f"{name} still has {count} of your jobs; wait for them, or cancel them")
            await self._store.write(logins.put, caller.name, name, keys)
            if keys is None:
                del self._own[caller.name, name]
            else:
                self._own[caller.name, name] = keys
            await self._adopt(self.settings)

    def _site_for(self, caller: Caller, name: str) -> SiteSettings:
        if not (site := self.settings.sites.get(name)):
            raise NotFoundError(
                f"there is no site {name!r}; an administrator adds it to the service's config"
            )
        if not roster.is_open_to(site, caller):
            raise ForbiddenError(f"{name} is for the groups {', '.join(site.groups)}; ask to join one")
        return site

    def _look_up(self, names: set[str], settings: Settings) -> None:
        assert settings.service
        for name in names:
            self._users.pop(name, None)
            with suppress(ForbiddenError):  # the account is gone
                self._users[name] = caller_of(name, settings.service)

    def _logins(self, settings: Settings) -> dict[str, SiteSettings]:
        busy = [name for name, site in self._loop.world.sites.items() if site.allocations]
        return {
            login.name: login
            for site in settings.sites.values()
            for login in roster.logins_at(site, self._users.values(), self._own or {}, busy)
        }

    def _needs_agent(self, site: SiteSettings) -> bool:
        return site.name != site.title

    def _login(
        self, site: SiteSettings, on_change: Callable[[], None], on_connect: Callable[[bool], None]
    ) -> Login:
        if holder := holder_of(site.name):
            return HostedLogin(
                site, lambda: self.executor(holder), on_change=on_change, on_connect=on_connect
            )
        return super()._login(site, on_change, on_connect)
