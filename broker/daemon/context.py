"""The parts of a running daemon, which every route is given."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from broker.config.paths import Paths
from broker.config.settings import Settings
from broker.daemon.drmaa_sessions import Sessions
from broker.daemon.hooks.notifications import NotificationSender
from broker.daemon.hooks.runner import HookRunner
from broker.daemon.loop import MainLoop
from broker.daemon.metrics.counters import Metrics
from broker.daemon.multiuser.rate_limits import RateLimiter
from broker.daemon.sites.registry import AgentRegistry
from broker.daemon.views.jobs import JobViewer
from broker.daemon.views.search.totals import Totals
from broker.model.callers import Caller
from broker.model.views import Submitted
from broker.staging.client_retention import UploadCollector
from broker.staging.executor import UserExecutor
from broker.staging.snapshot_cleanup import SnapshotCollector
from broker.store.store import Store


@dataclass
class Daemon:
    paths: Paths
    owner: Caller  # This is the account that the daemon runs as.
    installation: str
    store: Store
    loop: MainLoop
    agents: AgentRegistry
    metrics: Metrics
    metrics_address: str | None = None
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    submits: dict[tuple[str, str], asyncio.Task[Submitted]] = field(default_factory=dict)  # by owner and key
    fetching: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    prompts: dict[str, asyncio.Future[str]] = field(default_factory=dict)  # by ticket, until answered
    totals: dict[str | None, Totals] = field(default_factory=dict)  # by the caller's scope
    limits: RateLimiter = field(default_factory=RateLimiter)

    @property
    def settings(self) -> Settings:
        return self.agents.settings

    def executor(self, caller: Caller) -> UserExecutor:
        return self.agents.executor(caller.name)

    @cached_property
    def drmaa(self) -> Sessions:
        return Sessions(self.loop.notifier)

    @cached_property
    def hooks(self) -> HookRunner:
        return HookRunner(self.store, self.loop, self.installation, self.agents.executor)

    @cached_property
    def notifications(self) -> NotificationSender:
        return NotificationSender(self.store, self.loop.notifier, lambda: self.settings, self.agents.executor)

    @cached_property
    def snapshots(self) -> SnapshotCollector:
        return SnapshotCollector(
            self.agents.executor,
            lambda: self.loop.queries.submissions(),
            lambda: self.settings.files,
        )

    @cached_property
    def uploads(self) -> UploadCollector:
        return UploadCollector(
            self.installation,
            self.agents.executor,
            lambda: self.loop.queries.submissions(),
            lambda: self.settings.files,
        )

    @property
    def viewer(self) -> JobViewer:
        return JobViewer(self.loop.queries, self.installation)
