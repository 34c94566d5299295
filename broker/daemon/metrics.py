"""What Prometheus is told. Labels are site and queue names and fixed words, never a job's text."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from broker.engine.world import World
from broker.model.records import Changes
from broker.model.states import AT_GATEWAY, AT_SITE, State
from broker.model.views import SiteView

_WAITS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400)
_COMMITS = (0.001, 0.005, 0.02, 0.1, 0.5, 2, 10)
_SITE_STATES = ("connecting", "up", "down", "needs-login", "draining", "avoided", "abandoned")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.connects = self._counter("ssh_connects", "Logins tried", "site", "result")
        self.actions = self._counter("site_calls", "Calls over a site's connection", "site", "kind")
        self.failures = self._counter("site_call_failures", "Calls that gave no sound reply", "site")
        self.scheduler_calls = self._counter("scheduler_calls", "Commands of a batch system", "site", "kind")
        self.staged_bytes = self._counter(
            "staged_bytes", "Bytes of archives sent or fetched", "site", "direction"
        )
        self._submitted = self._counter("jobs_submitted", "Jobs accepted")
        self._finished = self._counter("jobs_finished", "Jobs that have ended", "state", "site")
        self._waits = Histogram(
            "broker_queue_wait_seconds",
            "From placing to start",
            ["site"],
            buckets=_WAITS,
            registry=self.registry,
        )
        self._commits = Histogram(
            "broker_commit_seconds", "One transaction", buckets=_COMMITS, registry=self.registry
        )

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"broker_{name}", meaning, labels, registry=self.registry)

    def on_commit(self, changes: Changes, seconds: float) -> None:
        self._commits.observe(seconds)
        self._submitted.inc(sum(len(submission.indices) for submission in changes.accepted))
        for entry in changes.log:
            if entry.state.is_final:
                self._finished.labels(entry.state, entry.site or "").inc(len(entry.indices or [entry]))
            elif entry.state is State.RUNNING:
                for attempt in changes.jobs[entry.job].attempts[-2:]:
                    if attempt.started_at == entry.time:  # not a resume
                        self._waits.labels(attempt.site).observe(entry.time - attempt.placed_at)


class Gauges(Collector):
    """Read at each scrape."""

    def __init__(self, world: Callable[[], World], sites: Callable[[], list[SiteView]]) -> None:
        self._world, self._sites = world, sites

    def collect(self) -> Iterator[Metric]:
        world, views = self._world(), self._sites()
        yield _jobs(world)
        states = GaugeMetricFamily(
            "broker_site_state", "1 for the state that it is in", labels=["site", "state"]
        )
        for view in views:
            for state in _SITE_STATES:
                states.add_metric([view.name, state], view.state == state)
        yield states
        for name, meaning, figure in _site_figures(world):
            gauge = GaugeMetricFamily(f"broker_site_{name}", meaning, labels=["site"])
            for view in views:
                if (value := figure(view)) is not None:
                    gauge.add_metric([view.name], value)
            yield gauge


def _jobs(world: World) -> Metric:
    gauge = GaugeMetricFamily(
        "broker_jobs", "Unfinished jobs; no site means the gateway", labels=["state", "site"]
    )
    counts: Tally[State] = Tally()
    for entry in world.entries.values():
        counts.update(entry.submission.counts)
    for state in sorted(AT_GATEWAY):
        gauge.add_metric([state, ""], counts[state])
    for site in world.sites.values():
        for state in sorted(AT_SITE):
            gauge.add_metric([state, site.name], site.states[state])
    return gauge


def _site_figures(world: World) -> list[tuple[str, str, Callable[[SiteView], float | None]]]:
    def load(view: SiteView) -> float | None:
        inventory = world.sites[view.name].record.inventory
        return sum(machine.load or 0 for machine in inventory.machines) if inventory else None

    def expiry(view: SiteView) -> float | None:
        return view.credentials_expire_at.timestamp() if view.credentials_expire_at else None

    def connects(view: SiteView) -> float:
        return world.sites[view.name].settings.max_connects_per_hour

    def polls(view: SiteView) -> float:
        return 3600 / world.sites[view.name].settings.poll

    def surveys(view: SiteView) -> float:
        settings = world.sites[view.name].settings
        return 3600 / (settings.refresh or settings.poll)

    return [
        ("cpus", "CPUs of the machines that are up", lambda view: view.cpus),
        ("free_cpus", "CPUs that no job has", lambda view: view.free_cpus),
        ("gpus", "GPUs of the machines that are up", lambda view: view.gpus),
        ("pending_jobs", "Jobs of all users that wait there", lambda view: view.pending_jobs),
        ("load", "The machines' load averages, added up", load),
        ("inventory_age_seconds", "Since the last inventory", lambda view: view.age_s),
        ("credentials_expiry_timestamp_seconds", "When its SSH certificate ends", expiry),
        ("budget_connects_per_hour", "The most logins that we will try", connects),
        ("budget_polls_per_hour", "The most status polls that we will make", polls),
        ("budget_inventories_per_hour", "The most inventories that we will take", surveys),
    ]
