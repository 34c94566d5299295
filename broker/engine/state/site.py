"""The engine's state for one site. Only `record`, `allocations` and `swept` are stored."""

from typing import NamedTuple

from broker.engine.state.load import SiteLoad
from broker.engine.state.penalties import WHOLE_SITE, Penalties
from broker.engine.state.polling import Polling
from broker.engine.state.work_queue import AllocationWork, SiteWork
from broker.matching.estimates import Amount
from broker.model.evidence import Place
from broker.model.inventory import Maintenance
from broker.model.records import Allocation, Job, Role, SiteRecord, Stage
from broker.model.resources import Shape
from broker.model.sites import SiteSettings
from broker.model.states import Health


class Reserved(NamedTuple):
    """Room that other shapes may not take."""

    shape: Shape
    need: Amount


class MarkedSites(NamedTuple):
    """The names of the sites that a step must look at. It skips the others."""

    for_offers: dict[str, None]
    for_dispatch: dict[str, None]


class Site:
    def __init__(self, record: SiteRecord, marked: MarkedSites) -> None:
        self.record, self._marked = record, marked
        self.settings = SiteSettings(name=record.name)
        self.configured = False
        self.position = 0  # in the config
        self.siblings: list[Site] = []  # the other logins at the same site

        self.health = Health.DOWN
        self.reason: str | None = None  # why it is not up
        self.survey_problem: str | None = None
        self.cached_inputs: frozenset[str] = frozenset()  # the keys of the large inputs that it holds

        self.allocations: dict[str, Allocation] = {}
        self.swept: dict[str, Allocation] = {}  # those whose directory is gone, oldest first
        self.uploads: dict[str, Allocation] = {}  # those whose upload is unanswered
        self.jobs: dict[str, dict[int, Job]] = {}  # by token and slot
        self.rivals: dict[Place, Job] = {}  # raced jobs whose main attempt is at another site

        self.last_turn = 0  # See Prospect.last_turn.
        self.reserved: Reserved | None = None

        self.load = SiteLoad(self.mark_changed)
        self.work = SiteWork(self._mark_for_dispatch)
        self.polling = Polling()
        self.penalties = Penalties(self.mark_changed)
        self.mark_for_review()

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def maintenance(self) -> tuple[Maintenance, ...]:
        inventory = self.record.inventory
        return self.settings.maintenance + (inventory.maintenance if inventory else ())

    @property
    def may_race(self) -> bool:
        """A paid site would bill for a loser's allocation too."""
        return self.settings.allow_race and not self.settings.price

    def obstacle(self) -> str | None:
        """Return why the site takes no job at present."""
        if self.record.abandoned or self.record.drained:
            done = "abandoned" if self.record.abandoned else "draining"
            note = f" ({self.record.drain_note})" if self.record.drain_note else ""
            opener = (
                "an administrator"
                if self.settings.members is not None
                else f"`broker site resume {self.name}`"
            )
            return f"it is {done}{note}; {opener} opens it again"
        if self.health is not Health.UP:
            return self.reason or f"it is {self.health}"
        pause = self.penalties.pause or self.penalties.avoided.get(WHOLE_SITE)
        return pause.reason if pause else self.survey_problem

    def taken_by_siblings(self) -> Amount:
        """Return what the other logins' jobs take of a plain host, where no scheduler counts it."""
        siblings = () if self.record.has_queue else self.siblings
        return Amount.total(queue.added() for site in siblings for queue in site.load.queues.values())

    def job_at(self, place: Place) -> Job | None:
        return self.jobs.get(place.token, {}).get(place.slot)

    def places(self) -> list[Place]:
        """Return the directories in the spool that can still change."""
        attempts = [Place(token, slot) for token, jobs in self.jobs.items() for slot in jobs]
        pilots = [each.place(slot) for each in self.allocations.values() for slot in each.pilots]
        return [*attempts, *pilots, *self.rivals]

    def mark_changed(self) -> None:
        self._marked.for_offers[self.record.name] = None

    def _mark_for_dispatch(self) -> None:
        self._marked.for_dispatch[self.record.name] = None

    def mark_for_review(self) -> None:
        """Have this step look at both the site's offers and its work."""
        self.mark_changed()
        self._mark_for_dispatch()

    def add_allocation(self, allocation: Allocation) -> None:
        self.allocations[allocation.token] = allocation
        self.jobs[allocation.token] = {}
        self.load.count_pilots(allocation, 1)

    def remove_allocation(self, token: str) -> None:
        del self.allocations[token], self.jobs[token]
        self.work.remove_allocation(token)

    def remove_attempt(self, place: Place) -> None:
        del self.jobs[place.token][place.slot]
        self.polling.observations.pop(place, None)
        self.work.remove_attempt(place)
        self.update_allocation_work(self.allocations[place.token])

    def update_allocation_work(self, allocation: Allocation) -> None:
        self.work.update_allocation(allocation.token, self.work_for(allocation))

    def work_for(self, allocation: Allocation) -> AllocationWork:
        token = allocation.token
        # An unanswered submit is seen through even when no job is left, so that what it made gets cancelled.
        unanswered = allocation.stage is Stage.UPLOADED or (
            allocation.stage is Stage.ABANDONED and self.work.submits.asked_at(token) is not None
        )
        is_busy = unanswered or token in self.uploads
        is_raced = allocation.role is Role.RACING and any(place.token == token for place in self.rivals)
        is_used = self.jobs[token] or allocation.pilots or is_raced
        cancel = bool(allocation.unwanted) and not is_busy
        sweep = not (is_used or is_busy or allocation.unwanted)
        return AllocationWork(unanswered, cancel, sweep)
