"""All the sites' agents, kept in step with the config."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from msgspec.structs import replace

from broker.config.settings import Settings
from broker.daemon.loop import MainLoop
from broker.daemon.metrics.counters import Metrics
from broker.daemon.sites.agent import SiteAgent
from broker.engine.engine import DISPATCH_S
from broker.model.actions import Action
from broker.model.callers import Caller
from broker.model.errors import NotFoundError
from broker.model.events import Configured, Event
from broker.model.sites import SiteSettings
from broker.remote.login import Login
from broker.remote.spool import library
from broker.staging.executor import LocalExecutor, UserExecutor
from broker.staging.transfers import Staging
from broker.store.ancestry import Ancestry
from broker.store.store import Store

FIRST_CONTACT_S = 10

# A change to any other key keeps the connection, which may have cost the user a one-time code.
_LOGIN_KEYS = (
    *("host", "port", "user", "key", "known_hosts", "ssh_config", "transport"),
    *("prelude", "timeout", "max_connects_per_hour", "spool"),
)


class AgentRegistry:
    def __init__(
        self,
        settings: Settings,
        installation: str,
        state_dir: str,
        loop: MainLoop,
        timers: AsyncIOScheduler,
        metrics: Metrics,
        store: Store,
    ) -> None:
        self.settings = settings
        ancestry = Ancestry()
        self.staging = Staging(
            self.executor, lambda jobs: store.read(ancestry.of, jobs), metrics.count_staged
        )
        self._local = LocalExecutor(state_dir, installation, lambda name: self[name].login)
        self._wanted = settings.sites  # as the engine knows them
        self._installation, self._state_dir = installation, state_dir
        self._loop, self._timers, self._metrics = loop, timers, metrics
        self._agents: dict[str, SiteAgent] = {}
        self._configuring = asyncio.Lock()
        self._impatient_at = self._watched_at = 0.0

    def __getitem__(self, name: str) -> SiteAgent:
        if name not in self._agents:
            raise NotFoundError(f"there is no site {name!r}; the config has {', '.join(self._agents)}")
        return self._agents[name]

    def get(self, name: str) -> SiteAgent | None:
        return self._agents.get(name)

    def __iter__(self) -> Iterator[SiteAgent]:
        return iter(list(self._agents.values()))

    def executor(self, owner: str) -> UserExecutor:
        return self._local

    async def enrol(self, caller: Caller) -> None:
        """Before anything that needs the caller's logins."""

    def key_for(self, caller: Caller, name: str) -> str:
        """The caller's login at a site."""
        return self[name].name

    def start(self, actions: Sequence[Action]) -> None:
        for action in actions:
            self._agents[action.site].start(action)
        names: Iterable[str] = {action.site for action in actions}
        if time.monotonic() >= self._watched_at + DISPATCH_S:
            names, self._watched_at = self._agents, time.monotonic()
        for name in names:
            self._agents[name].watch()

    async def start_over(self) -> list[Event]:
        await asyncio.gather(*(agent.stop_work() for agent in self._agents.values()))
        return [
            Configured(tuple(self._wanted.values()), self.settings.scheduling),
            *(agent.health for agent in self._agents.values()),
        ]

    async def configure(self, settings: Settings) -> None:
        """The engine may refuse, and then nothing changes."""
        async with self._configuring:
            await self._adopt(settings)

    async def _adopt(self, settings: Settings) -> None:
        wanted = self._logins(settings)
        if settings is not self.settings or wanted != self._wanted:
            await asyncio.shield(self._change(settings, wanted))

    async def _change(self, settings: Settings, wanted: dict[str, SiteSettings]) -> None:
        await self._loop.ask(Configured(tuple(wanted.values()), settings.scheduling))
        self.settings, self._wanted = settings, wanted
        await self.connect()

    def _logins(self, settings: Settings) -> dict[str, SiteSettings]:
        return settings.sites

    def _needs_agent(self, site: SiteSettings) -> bool:
        return True

    def _login(
        self, site: SiteSettings, on_change: Callable[[], None], on_connect: Callable[[bool], None]
    ) -> Login:
        return Login(
            site, state_dir=self._state_dir, library=library(), on_change=on_change, on_connect=on_connect
        )

    async def connect(self) -> None:
        wanted = {name: site for name, site in self._wanted.items() if self._needs_agent(site)}
        retired = [agent for name, agent in self._agents.items() if name not in wanted]
        for agent in retired:
            del self._agents[agent.name]
            self._timers.remove_job(agent.name)
        for site in wanted.values():
            old = self._agents.get(site.name)
            if old and all(getattr(old.settings, key) == getattr(site, key) for key in _LOGIN_KEYS):
                self._adjust(old, site)
            else:
                retired += [old] if old else []
                self._add(site)
        # Closing the login fails what was under way there, and the engine hears of each.
        await asyncio.gather(*(agent.login.close() for agent in retired))

    async def first_contact(self, caller: Caller | None = None) -> None:
        """Give new sites a moment to answer, so that the first job is matched against all of them."""
        if caller:
            await self.enrol(caller)
        if (patience := self._impatient_at - time.monotonic()) <= 0:
            return
        agents = [agent for agent in self if not caller or agent.settings.admits(caller.name)]
        if silent := [agent.heard_from.wait for agent in agents if not agent.heard_from.is_set()]:
            waits = [asyncio.create_task(wait()) for wait in silent]
            await asyncio.wait(waits, timeout=patience)
            for task in waits:
                task.cancel()

    async def close(self) -> None:
        await self.start_over()
        await asyncio.gather(*(agent.login.close() for agent in self._agents.values()))

    def _add(self, site: SiteSettings) -> None:
        agent = SiteAgent(site, self._installation, self._login, self._loop, self.staging, self._metrics)
        self._agents[site.name] = agent
        self._loop.post(agent.health)
        self._schedule(agent)
        agent.login.start()
        self._impatient_at = time.monotonic() + FIRST_CONTACT_S

    def _adjust(self, agent: SiteAgent, site: SiteSettings) -> None:
        if replace(agent.settings, members=site.members) == site:
            agent.settings = site
        else:
            agent.settings = site
            self._schedule(agent)
            agent.heard_from.clear()
            agent.refresh()
            self._impatient_at = time.monotonic() + FIRST_CONTACT_S

    def _schedule(self, agent: SiteAgent) -> None:
        period = agent.settings.refresh or agent.settings.poll
        self._timers.add_job(
            _refresh,
            "interval",
            [agent],
            seconds=period,
            jitter=period / 10,
            id=agent.name,
            replace_existing=True,
        )


async def _refresh(agent: SiteAgent) -> None:
    """A coroutine, so that APScheduler calls it on the loop rather than in a thread."""
    if not agent.is_surveying:
        agent.refresh()
