"""Prometheus gauges, which are read at each scrape. Labels are site names and fixed words."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple, Protocol

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from broker.adapters.registry import adapter_class
from broker.daemon.loop import MainLoop
from broker.daemon.views.sites import UNUSED, typical_view
from broker.engine.queries import Queries, SiteStatus
from broker.model.errors import BrokerError
from broker.model.states import Health, State
from broker.model.views import SiteView
from broker.remote.login import Login
from broker.remote.spool import DiskSpace
from broker.staging.threads import in_thread

_HOUR_S = 3600
_CALLS_PER_POLL = 2  # A poll lists the jobs, and asks for the history of those that have left.
_SITE_STATES = (*Health, "draining", "avoided", "abandoned", UNUSED)


DISK_CHECK_S = 5


class _Agent(Protocol):
    login: Login
    spool_space: DiskSpace | None


class _Known(NamedTuple):
    site: SiteStatus
    view: SiteView
    spool: DiskSpace | None


class Gauges(Collector):
    def __init__(self, loop: MainLoop, state: str, agent_of: Callable[[str], _Agent | None]) -> None:
        self._loop, self._state, self._agent_of = loop, state, agent_of
        self._version = version("gridbroker")
        self._disk: DiskSpace | None = None

    async def measure_disk(self) -> None:
        with suppress(OSError):
            usage = await in_thread(shutil.disk_usage, self._state)
            self._disk = DiskSpace(size=usage.total, free=usage.free)

    async def follow_disk(self) -> None:
        """A scrape does not ask the disk itself, because it must work when the disk hangs."""
        while True:
            await asyncio.sleep(DISK_CHECK_S)
            await self.measure_disk()

    def collect(self) -> Iterator[Metric]:
        yield from self._own()
        yield from _jobs(self._loop.queries)
        sites = list(map(self._known, self._loop.queries.one_login_per_site()))
        states = [
            ((each.view.name, state), each.view.state == state) for each in sites for state in _SITE_STATES
        ]
        yield _gauge("site_state", "1 for the state that it is in", ("site", "state"), states)
        for name, (meaning, figure) in _SITE_FIGURES.items():
            yield _gauge(f"site_{name}", meaning, ("site",), (([s.view.name], figure(s)) for s in sites))

    def _known(self, name: str) -> _Known:
        site, agent = self._loop.queries.site(name), self._agent_of(name)
        login, space = (agent.login, agent.spool_space) if agent else (None, None)
        return _Known(site, typical_view(site, login), space)

    def _own(self) -> Iterator[Metric]:
        stepped_at = time.time() - (time.monotonic() - self._loop.stepped_at)
        yield _gauge("build_info", "Always 1", ("version",), [([self._version], 1)])
        yield _single("loop_last_turn_timestamp_seconds", "When the main loop last turned", stepped_at)
        yield _single("store_writable", "0 while commits fail", self._loop.problem is None)
        if disk := self._disk:
            yield _single("state_free_bytes", "Free on the disk of the state directory", disk.free)
            yield _single("state_size_bytes", "Size of the disk of the state directory", disk.size)


def _gauge(
    name: str, meaning: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float | None]]
) -> Metric:
    gauge = GaugeMetricFamily(f"broker_{name}", meaning, labels=labels)
    for values, value in samples:
        if value is not None:
            gauge.add_metric(values, value)
    return gauge


def _single(name: str, meaning: str, value: float) -> Metric:
    return _gauge(name, meaning, (), [((), value)])


def _jobs(queries: Queries) -> Iterator[Metric]:
    counts = queries.job_counts()
    yield _gauge("jobs", "Unfinished jobs; no site means the gateway", ("state", "site"), counts.items())

    now = time.time()
    ages = {key: 0.0 for key in counts if key[0] is not State.HELD}
    for state, name, since in queries.earliest_arrivals():
        ages[state, name] = max(ages[state, name], now - since)
    yield _gauge("oldest_job_age_seconds", "The longest stay in a state", ("state", "site"), ages.items())


def _load(known: _Known) -> float | None:
    inventory = known.site.record.inventory
    return sum(machine.load or 0 for machine in inventory.machines) if inventory else None


def _expiry(known: _Known) -> float | None:
    return known.view.credentials_expire_at.timestamp() if known.view.credentials_expire_at else None


def _call_budget(known: _Known) -> float | None:
    settings = known.site.settings
    with suppress(BrokerError):  # The site's scheduler may not have been detected yet.
        per_inventory = len(adapter_class(known.view.scheduler or "")(settings).inventory_commands())
        inventories = _HOUR_S / (settings.refresh or settings.poll)
        return _CALLS_PER_POLL * _HOUR_S / settings.poll + per_inventory * inventories
    return None


_SITE_FIGURES: dict[str, tuple[str, Callable[[_Known], float | None]]] = {
    "cpus": ("CPUs of the machines that are up", lambda known: known.view.cpus),
    "free_cpus": ("CPUs that no job has", lambda known: known.view.free_cpus),
    "gpus": ("GPUs of the machines that are up", lambda known: known.view.gpus),
    "pending_jobs": ("Jobs of all users that wait there", lambda known: known.view.pending_jobs),
    "load": ("The machines' load averages, added up", _load),
    "inventory_age_seconds": ("Since the last inventory", lambda known: known.view.age_s),
    "credentials_expiry_timestamp_seconds": ("When its SSH certificate ends", _expiry),
    "spool_free_bytes": ("Free on the spool's disk", lambda known: known.spool.free if known.spool else None),
    "spool_size_bytes": ("Size of the spool's disk", lambda known: known.spool.size if known.spool else None),
    "budget_connects_per_hour": (
        "The most logins that the daemon tries by itself",
        lambda known: known.site.settings.max_connects_per_hour,
    ),
    "budget_scheduler_calls_per_hour": ("The most calls that polls and inventories make", _call_budget),
}
