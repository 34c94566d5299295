"""Track which sites have changed, so that only their cached offers need to be made again."""

import math

from broker.engine.state.site import Site

CLOCK_S = 10  # A site with a planned maintenance counts as changed this often.


class SiteChangeTracker:
    def __init__(self) -> None:
        self.version = 0
        self._states: dict[str, tuple[int, tuple[object, ...]]] = {}  # The site that changed last comes last.
        self.open: dict[str, float] = {}  # These sites may have room for a job of up to so many CPUs.
        self.plain_hosts: dict[str, Site] = {}

    def check(self, site: Site, now: float) -> None:
        for login in (*site.siblings, site):
            self._check_login(login, now)

    def _check_login(self, site: Site, now: float) -> None:
        state, known = _all_that_offers_read(site, now), self._states.get(site.name)
        if not known or known[1] != state:
            self.version += 1
            self._states.pop(site.name, None)
            self._states[site.name] = self.version, state
            self.open.pop(site.name, None)
            if cpus := largest_job(site):
                self.open[site.name] = cpus
            if site.record.has_queue:
                self.plain_hosts.pop(site.name, None)
            else:
                self.plain_hosts[site.name] = site

    def has_missed(self, site: Site, now: float) -> bool:
        """Tell whether the site has changed since its last check, apart from the clock. Only tests ask."""
        return (
            site.name not in self._states
            or self._states[site.name][1][:-1] != _all_that_offers_read(site, now)[:-1]
        )

    def changed_since(self, version: int) -> list[str]:
        names = []
        for name, (changed_in, _) in reversed(self._states.items()):
            if changed_in <= version:
                break
            names.append(name)
        return names


def largest_job(site: Site) -> float:
    """Return an upper bound on the CPUs of a job that the site has room for, whatever its shape."""
    if site.obstacle() or not site.record.inventory or site.load.queued >= site.settings.max_queued:
        return 0
    if site.record.has_queue:
        return math.inf
    return max(site.load.most_unused_cpus() - site.taken_by_siblings().cpus, 0)


def _all_that_offers_read(site: Site, now: float) -> tuple[object, ...]:
    return (
        site.record.inventory,
        site.record.scheduler,
        site.record.has_queue,
        site.obstacle(),
        site.last_turn,
        site.cached_inputs,
        site.record.bytes_per_s,
        site.reserved,
        site.load.queued,
        site.siblings
        and (site.taken_by_siblings(), [each.load.queued + each.load.running for each in site.siblings]),
        dict(site.load.states),
        dict(site.load.on_the_way),
        dict(site.load.stalled),
        dict(site.load.passed_over),
        site.load.limited,
        set(site.penalties.avoided),
        [
            (queue, each.added(), each.queued_cpus_at_survey, each.jobs)
            for queue, each in site.load.queues.items()
            if each.jobs or each.queued_cpus_at_survey or each.started_at_survey.cpus
        ],
        [(key, limit.jobs) for key, limit in site.penalties.limits.items()],
        now // CLOCK_S if site.maintenance else None,
    )
