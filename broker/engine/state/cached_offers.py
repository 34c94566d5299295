"""Each site's latest offer for one shape, with those that have room kept in order."""

import math
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from operator import attrgetter

from broker.matching.ranking import Offer
from broker.model.views import Verdict

_ORDER = attrgetter("order")


@dataclass(slots=True)
class CachedOffer:
    """One site's cached verdicts for a shape. The offered queue's verdict is first."""

    verdicts: list[Verdict]
    offer: Offer | None = None
    order: tuple[float, ...] = ()  # No two sites have the same.
    most_ready: float = math.inf  # If more jobs than this are ready, they wait for room for a larger batch.
    has_room: bool = field(init=False)
    starts_at_once: bool = field(init=False)

    def __post_init__(self) -> None:
        self.has_room = bool(self.offer and self.offer.room)
        self.starts_at_once = bool(self.offer and self.offer.room and self.offer.startable > 0)

    @property
    def site(self) -> str:
        return self.verdicts[0].site

    @property
    def is_possible(self) -> bool:
        return self.offer is not None or any(verdict.fit != "never" for verdict in self.verdicts)


class CachedOffers(dict[str, CachedOffer]):
    """The keys are sites."""

    def __init__(self) -> None:
        self.with_room: list[CachedOffer] = []  # best first
        self.outdated: dict[str, None] = {}  # These sites have changed since their offers, the oldest first.
        self.reach: frozenset[str] | None = None  # The shape could ever run at these sites. None is unknown.

    def put(self, cached: CachedOffer) -> None:
        site = cached.site
        if (old := self.get(site)) and old.has_room:
            del self.with_room[bisect_left(self.with_room, old.order, key=_ORDER)]
        self[site] = cached
        self.outdated.pop(site, None)
        if cached.has_room:
            insort(self.with_room, cached, key=_ORDER)
        if self.reach is not None and cached.is_possible != (site in self.reach):
            self.reach = None

    def possible_sites(self) -> frozenset[str]:
        return frozenset(site for site, cached in self.items() if cached.is_possible)
