"""The agents of all sites, which are added, adjusted and retired as the config changes."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from msgspec.structs import replace

from broker.config.settings import Settings
from broker.daemon.loop import MainLoop
from broker.daemon.metrics.counters import Metrics
from broker.daemon.sites.agent import SiteAgent
from broker.daemon.sites.data_sets import DataSetKeeper
from broker.model.actions import Action
from broker.model.callers import Caller
from broker.model.errors import NotFoundError
from broker.model.events import Configured, Event
from broker.model.sites import SiteSettings, login_owner
from broker.remote.login import Login, Prompter
from broker.remote.spool import library
from broker.remote.trial_connection import try_connection
from broker.staging.executor import LocalExecutor, UserExecutor
from broker.staging.transfers import Staging
from broker.store.ancestry import Ancestry
from broker.store.store import Store

NEW_SITE_WAIT_S = 10
WATCH_ALL_S = 0.2

# A change to any other key keeps the connection, which may have cost the user a one-time code.
_LOGIN_KEYS = (
    *("host", "port", "user", "key", "known_hosts", "ssh_config", "transport"),
    *("prelude", "timeout", "max_connects_per_hour", "spool"),
)


@dataclass(eq=False, repr=False)
class AgentRegistry:
    settings: Settings
    _installation: str
    _state_dir: str
    _loop: MainLoop
    _timers: AsyncIOScheduler
    _metrics: Metrics
    _store: Store

    def __post_init__(self) -> None:
        ancestry, count_staged = Ancestry(), self._metrics.count_staged
        self.staging = Staging(self.executor, lambda jobs: self._store.read(ancestry.of, jobs), count_staged)
        self.data_sets = DataSetKeeper(
            self._loop, self.staging, lambda name: agent.data if (agent := self.get(name)) else None
        )
        self._local = LocalExecutor(self._state_dir, self._installation, lambda name: self[name].login)
        self._wanted = self.settings.sites  # These are the sites as the engine knows them.
        self._agents: dict[str, SiteAgent] = {}
        self._configuring = asyncio.Lock()
        self._wait_until = self._watched_at = 0.0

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
        """Open the caller's logins. A personal daemon's logins are always open."""

    def check_not_suspended(self, caller: Caller) -> None:
        """Only a shared service suspends users."""

    async def try_new_connection(self, agent: SiteAgent, prompter: Prompter | None = None) -> None:
        """Raise LoginError if the login could not be made again. Its open connection is left alone."""

        async def ask(prompt: str, echo: bool) -> str:
            return await prompter(prompt, echo) if prompter else ""

        executor = self.executor(holder) if (holder := login_owner(agent.name)) else self._local
        await executor.run(_try_connection, agent.settings, bool(prompter), ask)

    def login_name(self, caller: Caller, name: str) -> str:
        return self[name].name

    def start(self, actions: Sequence[Action]) -> None:
        for action in actions:
            self._agents[action.site].start(action)
        names: Iterable[str] = {action.site for action in actions}
        if time.monotonic() >= self._watched_at + WATCH_ALL_S:
            names, self._watched_at = self._agents, time.monotonic()
        for name in names:
            self._agents[name].watch()

    async def reset(self) -> list[Event]:
        await asyncio.gather(*(agent.stop_work() for agent in self._agents.values()))
        return [
            Configured(tuple(self._wanted.values()), self.settings.scheduling),
            *(agent.health for agent in self._agents.values()),
        ]

    async def configure(self, settings: Settings) -> None:
        """Adopt a new config. The engine may refuse it, and then nothing changes."""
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
        await asyncio.gather(*(agent.retire() for agent in retired))

    async def wait_for_new_sites(self, caller: Caller | None = None) -> None:
        """Give new sites a moment to answer, so that the first job is matched against all of them."""
        if caller:
            await self.enrol(caller)
        if (patience := self._wait_until - time.monotonic()) <= 0:
            return
        agents = [agent for agent in self if not caller or agent.settings.admits(caller.name)]
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for agent in agents:
                    await agent.first_survey_ended.wait()

    async def close(self) -> None:
        await self.reset()
        await asyncio.gather(*(agent.login.close() for agent in self._agents.values()))

    def _add(self, site: SiteSettings) -> None:
        agent = SiteAgent(
            site, self._installation, self._login, self._loop, self.staging, self.data_sets, self._metrics
        )
        self._agents[site.name] = agent
        self._loop.post(agent.health)
        self._schedule(agent)
        agent.login.start()
        self._wait_until = time.monotonic() + NEW_SITE_WAIT_S

    def _adjust(self, agent: SiteAgent, site: SiteSettings) -> None:
        only_members_differ = replace(agent.settings, members=site.members) == site
        agent.settings = site
        if not only_members_differ:
            self._schedule(agent)
            agent.first_survey_ended.clear()
            agent.refresh()
            self._wait_until = time.monotonic() + NEW_SITE_WAIT_S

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


async def _try_connection(
    executor: LocalExecutor, site: SiteSettings, attended: bool, prompter: Prompter
) -> None:
    await try_connection(site, executor.directory, prompter if attended else None)


async def _refresh(agent: SiteAgent) -> None:
    """This is a coroutine, so that APScheduler calls it on the loop rather than in a thread."""
    if not agent.is_surveying:
        agent.refresh()
