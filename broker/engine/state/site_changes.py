"""Which sites have changed since a line last asked, so that it need not ask the others again."""

from collections.abc import Iterator
from itertools import takewhile

from broker.engine.state.site import QueueLoad, Site

CLOCK_S = 10  # how closely the approach of a maintenance is followed
_NO_JOBS = QueueLoad()


class SiteChangeTracker:
    def __init__(self) -> None:
        self.version = 0
        self._entries: dict[str, tuple[int, object]] = {}  # the latest change comes last

    def look_at(self, site: Site, now: float) -> None:
        for login in (*site.siblings, site):
            self._look_at(login, now)

    def _look_at(self, site: Site, now: float) -> None:
        site.has_news = False
        state, known = _all_that_offers_read(site, now), self._entries.get(site.name)
        if not known or known[1] != state:
            self.version += 1
            self._entries.pop(site.name, None)
            self._entries[site.name] = self.version, state

    def changed_since(self, version: int) -> Iterator[str]:
        return takewhile(lambda name: self._entries[name][0] > version, reversed(self._entries))


def _all_that_offers_read(site: Site, now: float) -> object:
    return (
        site.record.inventory,
        site.record.scheduler,
        site.obstacle(),
        site.last_turn,
        site.cached,
        site.reserved,
        site.queued,
        site.siblings and (site.taken_by_siblings(), [each.queued + each.running for each in site.siblings]),
        dict(site.states),
        dict(site.on_the_way),
        dict(site.stalled),
        dict(site.passed_over),
        set(site.avoided),
        [
            (queue, each.added(), each.queued_at_survey, each.jobs)
            for queue, each in site.tallies.items()
            if each != _NO_JOBS
        ],
        [(key, ceiling.jobs) for key, ceiling in site.ceilings.items()],
        now // CLOCK_S if site.maintenance else None,
    )
