"""Track which sites have changed, so that only their cached offers need to be made again."""

from collections.abc import Iterator
from itertools import takewhile

from broker.engine.state.load import QueueLoad
from broker.engine.state.site import Site

CLOCK_S = 10  # A site with a planned maintenance counts as changed this often.
_NO_JOBS = QueueLoad()


class SiteChangeTracker:
    def __init__(self) -> None:
        self.version = 0
        self._states: dict[str, tuple[int, object]] = {}  # The site that changed last comes last.

    def check(self, site: Site, now: float) -> None:
        for login in (*site.siblings, site):
            self._check_login(login, now)

    def _check_login(self, site: Site, now: float) -> None:
        site.has_changed = False
        state, known = _all_that_offers_read(site, now), self._states.get(site.name)
        if not known or known[1] != state:
            self.version += 1
            self._states.pop(site.name, None)
            self._states[site.name] = self.version, state

    def changed_since(self, version: int) -> Iterator[str]:
        return takewhile(lambda name: self._states[name][0] > version, reversed(self._states))


def _all_that_offers_read(site: Site, now: float) -> object:
    return (
        site.record.inventory,
        site.record.scheduler,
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
        set(site.penalties.avoided),
        [
            (queue, each.added(), each.queued_cpus_at_survey, each.jobs)
            for queue, each in site.load.queues.items()
            if each != _NO_JOBS
        ],
        [(key, limit.jobs) for key, limit in site.penalties.limits.items()],
        now // CLOCK_S if site.maintenance else None,
    )
