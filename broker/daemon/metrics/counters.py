"""Prometheus counters and histograms. Labels are site names and fixed words, never a job's text."""

from collections import defaultdict

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from broker.model.records import Changes
from broker.model.sites import site_name_of
from broker.model.states import State

_WAITS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400)
_COMMITS = (0.001, 0.005, 0.02, 0.1, 0.5, 2, 10)
_SCHEDULER_CALLS = ("detect", "inventory", "submit", "status", "history", "cancel", "control")
_FINAL = tuple(state for state in State if state.is_final)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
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
        self._waits = self._histogram("queue_wait_seconds", "From placing to start", _WAITS, "site")
        self._commits = self._histogram("commit_seconds", "One transaction", _COMMITS)
        for state in _FINAL:
            self._finished.labels(state, "")

    def add_site(self, site: str) -> None:
        """Start the site's series at 0, or `increase` would miss the first event of each."""
        self.failures.labels(site)
        self._waits.labels(site)
        for counter, kinds in (
            (self.connects, ("ok", "failed")),
            (self.scheduler_calls, _SCHEDULER_CALLS),
            (self.staged_bytes, ("in", "out")),
        ):
            for kind in kinds:
                counter.labels(site, kind)
        for state in _FINAL:
            self._finished.labels(state, site)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"broker_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"broker_{name}", meaning, labels, buckets=buckets, registry=self.registry)

    def count_staged(self, site: str, direction: str, size: int) -> None:
        self.staged_bytes.labels(site, direction).inc(size)

    def on_commit(self, changes: Changes, seconds: float) -> None:
        self._commits.observe(seconds)
        self._submitted.inc(sum(len(submission.indices) for submission in changes.accepted))
        ends: defaultdict[tuple[State, str], int] = defaultdict(int)  # A look-up by labels is slow.
        for entry in changes.log:
            if entry.state.is_final:
                ends[entry.state, entry.site or ""] += len(entry.indices or [entry])
            elif entry.state is State.RUNNING:
                for attempt in changes.jobs[entry.job].attempts[-2:]:
                    if attempt.started_at == entry.time:  # A resumed job has not waited.
                        self._waits.labels(site_name_of(attempt.site)).observe(entry.time - attempt.placed_at)
        for (state, site), count in ends.items():
            self._finished.labels(state, site_name_of(site)).inc(count)
