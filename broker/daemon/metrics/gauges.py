"""The figures that are read off the daemon at each scrape. Labels are site names and fixed words."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from broker.adapters.registry import adapter_class
from broker.daemon.context import Daemon
from broker.daemon.views.sites import site_view
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.model.errors import BrokerError
from broker.model.sites import holder_of
from broker.model.states import AT_GATEWAY, AT_SITE, Health, State
from broker.model.views import SiteView
from broker.remote.spool import Space

_HOUR_S = 3600
_CALLS_PER_POLL = 2  # the listing, and the history of what has left it
_SITE_STATES = (*Health, "draining", "avoided", "abandoned")


class _Known(NamedTuple):
    site: Site
    view: SiteView
    spool: Space | None


class Gauges(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._version = daemon, version("gridbroker")

    def collect(self) -> Iterator[Metric]:
        yield from self._own()
        yield from _jobs(self._daemon.loop.world)
        sites = [self._known(site) for site in _spokesmen(self._daemon.loop.world)]
        states = [
            ((each.view.name, state), each.view.state == state) for each in sites for state in _SITE_STATES
        ]
        yield _gauge("site_state", "1 for the state that it is in", ("site", "state"), states)
        for name, (meaning, figure) in _SITE_FIGURES.items():
            yield _gauge(f"site_{name}", meaning, ("site",), (([s.view.name], figure(s)) for s in sites))

    def _known(self, site: Site) -> _Known:
        agent = self._daemon.agents.get(site.name)
        return _Known(site, site_view(site, agent.login if agent else None), agent.space if agent else None)

    def _own(self) -> Iterator[Metric]:
        loop = self._daemon.loop
        turned_at = time.time() - (time.monotonic() - loop.turned_at)
        yield _gauge("build_info", "Always 1", ("version",), [([self._version], 1)])
        yield _single("loop_last_turn_timestamp_seconds", "When the main loop last turned", turned_at)
        yield _single("store_writable", "0 while commits fail", loop.problem is None)
        with suppress(OSError):
            disk = shutil.disk_usage(self._daemon.paths.state)
            yield _single("state_free_bytes", "Free on the disk of the state directory", disk.free)
            yield _single("state_size_bytes", "Size of the disk of the state directory", disk.total)


def _spokesmen(world: World) -> Iterable[Site]:
    """One login for each site: its worst community account, or else the best that any user has there."""

    def rank(site: Site) -> tuple[bool, bool, float]:
        is_common, is_up = not holder_of(site.name), site.health is Health.UP
        return is_common, is_up != is_common, site.record.surveyed_at or 0

    logins = (site for site in world.sites.values() if site.settings.members is None or "@" in site.name)
    return {site.settings.title: site for site in sorted(logins, key=rank)}.values()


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


def _jobs(world: World) -> Iterator[Metric]:
    counts = {(state, ""): world.gateway_states[state] for state in sorted(AT_GATEWAY)}
    for site in world.sites.values():
        for state in AT_SITE:
            key = state, site.settings.title
            counts[key] = counts.get(key, 0) + site.states[state]
    yield _gauge("jobs", "Unfinished jobs; no site means the gateway", ("state", "site"), counts.items())

    now = time.time()
    ages = {key: 0.0 for key in counts if key[0] is not State.HELD}
    for state, name, since in _longest_stays(world):
        ages[state, name] = max(ages[state, name], now - since)
    yield _gauge("oldest_job_age_seconds", "The longest stay in a state", ("state", "site"), ages.items())


def _longest_stays(world: World) -> Iterator[tuple[State, str, float]]:
    """Where, and since when. A job that waits for its parents or its time is not late."""
    for line in world.lines.values():
        if ready := [entry.submission for entry in line.entries()]:
            yield State.WAITING, "", min(max(each.submitted_at, each.spec.begin or 0) for each in ready)
    for site in world.sites.values():
        earliest: dict[State, float] = {}
        for members in site.members.values():
            for job in members.values():
                attempt = job.attempts[-1]
                since = attempt.ended_at or attempt.started_at or attempt.placed_at
                if since < earliest.setdefault(job.state, since):
                    earliest[job.state] = since
        yield from ((state, site.settings.title, since) for state, since in earliest.items())


def _load(known: _Known) -> float | None:
    inventory = known.site.record.inventory
    return sum(machine.load or 0 for machine in inventory.machines) if inventory else None


def _expiry(known: _Known) -> float | None:
    return known.view.credentials_expire_at.timestamp() if known.view.credentials_expire_at else None


def _call_budget(known: _Known) -> float | None:
    settings = known.site.settings
    with suppress(BrokerError):  # its scheduler has yet to be detected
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
