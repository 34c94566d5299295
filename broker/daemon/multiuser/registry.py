"""The agents of a shared service: one for each community account, and one for each user's own login."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from msgspec.structs import replace

from broker.config.settings import Settings
from broker.daemon.loop import TICK_S
from broker.daemon.multiuser import site_logins
from broker.daemon.multiuser.accounts import Accounts
from broker.daemon.multiuser.login_proxy import LoginProxy
from broker.daemon.multiuser.spawner import is_person
from broker.daemon.multiuser.workers import WorkerExecutor
from broker.daemon.sites.registry import AgentRegistry
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError, InvalidError, NotFoundError, WrongStateError
from broker.model.events import ControlAsked, Event
from broker.model.ids import JobId
from broker.model.records import Job
from broker.model.sites import SiteSettings, is_community, login_owner, site_name_of
from broker.model.states import ON_THE_WAY, Control, Health
from broker.model.units import plural
from broker.model.users import Suspension
from broker.remote.login import Login
from broker.staging.executor import UserExecutor
from broker.store import accounts

log = logging.getLogger(__name__)

SWEEP_WAIT_S = 10


@dataclass(eq=False, repr=False)
class MultiuserRegistry(AgentRegistry):
    _spawner: socket.socket

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accounts = Accounts(self._store, self._spawner)
        self._workers: dict[str, WorkerExecutor] = {}
        self._enrolled: set[str] = set()  # These have had work here since the daemon started.
        self._users: dict[str, Caller] = {}  # These are the enrolled who are not barred.
        self._own: dict[tuple[str, str], Mapping[str, Any]] | None = None

    def executor(self, owner: str) -> UserExecutor:
        if owner not in self._workers:
            self._workers[owner] = WorkerExecutor(self._spawner, self.accounts, owner, self._installation)
        return cast(UserExecutor, self._workers[owner])

    async def reset(self) -> list[Event]:
        if self._own is None:
            self._own = dict(await self._store.read(accounts.own_logins))
            await self.accounts.load()
            self._enrolled = {each.owner for each in self._loop.queries.submissions()}
            await self._look_up(self.settings)
            self._wanted = self._logins(self.settings)
        return await super().reset()

    async def configure(self, settings: Settings) -> None:
        await self._look_up(settings)
        await super().configure(settings)
        self._take_back()

    async def identify(self, account: int | str) -> Caller:
        assert self.settings.service
        return await self.accounts.identify(account, self.settings.service)

    async def review_accounts(self) -> None:
        """Follow what has changed in the machine's accounts and groups."""
        await self._look_up(self.settings)
        async with self._configuring:
            await self._adopt(self.settings)
        self._take_back()
        for worker in list(self._workers.values()):
            await worker.end_if_outdated()

    async def dismiss_barred(self) -> None:
        """A barred user's worker stays only to take their jobs back from sites, and bring results home."""
        barred = self.accounts.barred
        busy = {each.shape.owner for each in self._loop.queries.allocations().values()} if barred else set()
        dismissed = barred.keys() - busy
        if dismissed and any(login_owner(name) in dismissed for name in self._wanted):
            async with self._configuring:
                await self._adopt(self.settings)
        for owner, worker in self._workers.items():  # This comes last, or the logins would count as lost.
            worker.set_dismissed(owner in dismissed and owner in barred)

    def _take_back(self) -> None:
        """Jobs that have not started leave the logins that their owners may no longer use."""
        for submission in self._loop.queries.submissions():
            for job in self._loop.queries.jobs(JobId(submission.number)):
                if job.state in ON_THE_WAY and not job.wish and self._is_misplaced(job, submission.owner):
                    self._loop.post(ControlAsked(Control.HOLD, (job.id,)))
                    if not job.restored:  # A restored job may have run, so it stays held.
                        self._loop.post(ControlAsked(Control.RELEASE, (job.id,)))

    def _is_misplaced(self, job: Job, owner: str) -> bool:
        """A job stays queued at a community account when its owner adds a login of their own."""
        for attempt in (job.attempt, *job.rivals):
            logins = map(self._wanted.get, (attempt.site, f"{site_name_of(attempt.site)}@{owner}"))
            if attempt.site in self._wanted and not any(each and each.admits(owner) for each in logins):
                return True
        return False

    async def enrol(self, caller: Caller) -> None:
        """A user's logins are opened when they first need them, and follow their groups."""
        caller = replace(caller, pid=None)
        is_served = is_person(caller.uid) and not self.accounts.obstacle(caller.name)
        if is_served and self._users.get(caller.name) != caller:
            async with self._configuring:
                self._enrolled.add(caller.name)
                self._users[caller.name] = caller
                await self._adopt(self.settings)
        elif self._configuring.locked():  # The change under way may be opening this caller's logins.
            async with self._configuring:
                pass

    def check_not_suspended(self, caller: Caller) -> None:
        if obstacle := self.accounts.obstacle(caller.name):
            raise ForbiddenError(f"{obstacle}; ask an administrator of this service")

    async def set_suspension(self, owner: str, suspension: Suspension | None) -> None:
        await self.accounts.set_suspension(owner, suspension)
        self.accounts.looked_up.add(owner)
        await self.review_accounts()

    def own_logins(self, owner: str) -> list[str]:
        """Return the names of the sites at which the user has added a login."""
        return sorted(site for holder, site in self._own or () if holder == owner)

    def login_name(self, caller: Caller, name: str) -> str:
        for site in self._wanted.values():
            if site.admits(caller.name) and name in (site.title, site.name):
                return site.name
        if caller.is_admin and name in self._agents and not login_owner(name):
            return name
        self.check_not_suspended(caller)
        self._site_for(caller, name)
        raise NotFoundError(f"you have no login at {name}; add one with `broker site add {name} --user NAME`")

    async def add_login(self, caller: Caller, name: str, keys: Mapping[str, Any]) -> None:
        self.check_not_suspended(caller)
        self.executor(caller.name)
        await self.enrol(caller)
        site = self._site_for(caller, name)
        if not site.host:
            raise InvalidError(f"{name} is the gateway itself, where your jobs run as you; it needs no login")
        await self._set_login(caller.name, name, keys)

    async def remove_login(self, caller: Caller, name: str) -> None:
        """An administrator may name another user's login, as `alpha@ada`."""
        site, owner = site_name_of(name), login_owner(name) or caller.name
        if owner != caller.name:
            caller.check_admin("remove another user's login")
        if is_community(name) or site not in self.own_logins(owner):
            whose = "you have no login of your own" if owner == caller.name else f"{owner} has no login"
            advice = "`broker user ls` lists logins, and the config has the sites and community accounts"
            raise NotFoundError(f"{whose} at {site}; {advice if caller.is_admin else 'see `broker sites`'}")
        await self._await_sweep(f"{site}@{owner}")
        await self._set_login(owner, site, None)

    async def _await_sweep(self, login: str) -> None:
        """Let a working login remove the directories of the jobs that have just ended."""
        loop, agent, deadline = self._loop, self.get(login), time.monotonic() + SWEEP_WAIT_S
        while agent and agent.login.health is Health.UP and time.monotonic() < deadline:
            if loop.queries.job_count(login) or not loop.queries.allocations(login):
                return
            await asyncio.sleep(TICK_S)

    async def _set_login(self, owner: str, name: str, keys: Mapping[str, Any] | None) -> None:
        async with self._configuring:
            assert self._own is not None, "the daemon has started"
            old, login = self._own.get((owner, name)), f"{name}@{owner}"
            moves = keys is None or any(keys.get(key) != (old or {}).get(key) for key in ("user", "spool"))
            if moves and (count := self._loop.queries.job_count(login)):
                raise WrongStateError(
                    f"{login} still has {plural(count, 'job')}; wait, or cancel. If the login is broken, "
                    f"an administrator can give its jobs up with `broker site abandon {login}`"
                )
            await self._store.write(accounts.put_login, owner, name, keys)
            if keys is None:
                self._own.pop((owner, name), None)
            else:
                self._own[owner, name] = keys
            await self._adopt(self.settings)

    def _site_for(self, caller: Caller, name: str) -> SiteSettings:
        if not (site := self.settings.sites.get(name)):
            raise NotFoundError(
                f"there is no site {name!r}; an administrator adds it to the service's config"
            )
        if not site_logins.is_open_to(site, caller):
            raise ForbiddenError(f"{name} is for the groups {', '.join(site.groups)}; ask to join one")
        return site

    async def _look_up(self, settings: Settings) -> None:
        assert settings.service
        for name in self._enrolled | self.accounts.looked_up | self._workers.keys():
            before = self.accounts.barred.get(name)
            if not (caller := await self.accounts.look_up(name, settings.service)):
                self._users.pop(name, None)
                if (cause := self.accounts.barred[name]) != before:
                    log.warning("%s, so its jobs do not start", cause)
            elif name in self._enrolled:
                self._users[name] = caller

    def _logins(self, settings: Settings) -> dict[str, SiteSettings]:
        busy = [name for name, site in self._loop.queries.site_settings().items() if self._is_busy(site)]
        users = [user for name, user in self._users.items() if name not in self.accounts.suspended]
        return {
            login.name: login
            for site in settings.sites.values()
            for login in site_logins.logins_at(site, users, self._own or {}, busy)
        }

    def _is_busy(self, login: SiteSettings) -> bool:
        """A login that has been removed has no key with which to clean up, so only jobs keep it."""
        if login.host and (login_owner(login.name), login.title) not in (self._own or {}):
            return self._loop.queries.job_count(login.name) > 0
        return bool(self._loop.queries.allocations(login.name))

    def _needs_agent(self, site: SiteSettings) -> bool:
        return site.name != site.title

    def _login(
        self, site: SiteSettings, on_change: Callable[[], None], on_connect: Callable[[bool], None]
    ) -> Login:
        if holder := login_owner(site.name):
            return LoginProxy(site, lambda: self.executor(holder), on_change=on_change, on_connect=on_connect)
        return super()._login(site, on_change, on_connect)
