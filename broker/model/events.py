"""Everything that can happen to the engine: time, requests from people, and news from sites."""

from msgspec import Struct

from broker.model.actions import Action
from broker.model.evidence import Marker, Place, Sighting
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.inventory import Inventory
from broker.model.native import NativeJob, SubmitOutcome
from broker.model.records import Job, Submission
from broker.model.scheduling import Scheduling
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.states import Control, Health


class Event(Struct, frozen=True, tag=True):
    pass


class Tick(Event, frozen=True):
    now: float


class Configured(Event, frozen=True):
    sites: tuple[SiteSettings, ...]
    scheduling: Scheduling = Scheduling()


class Standing(Struct, frozen=True):
    """How far the jobs of one submission have got. The engine forgets finished ones, so it has to be told."""

    indices: Indices
    done: Indices
    unsuccessful: Indices
    is_array: bool


class SubmitAsked(Event, frozen=True):
    owner: str
    specs: tuple[JobSpec, ...]
    key: str | None = None
    parents: dict[int, Standing] = {}
    in_burst: bool = False  # more are expected at once, so placing may wait a moment for them
    max_waiting: int | None = None  # of this owner's
    manifests: tuple[str | None, ...] = ()  # the snapshot of each description, if any has one


class ControlAsked(Event, frozen=True):
    control: Control
    jobs: tuple[JobId, ...]


class RetryAsked(Event, frozen=True):
    jobs: tuple[JobId, ...]
    submissions: tuple[Submission, ...]
    unsuccessful: tuple[Job, ...]
    parents: dict[int, Standing] = {}
    manifests: dict[int, list[tuple[str | None, Indices]]] = {}  # the jobs' new snapshots, by submission


class SiteEvent(Event, frozen=True):
    site: str


class DrainAsked(SiteEvent, frozen=True):
    pass


class ResumeAsked(SiteEvent, frozen=True):
    pass


class AbandonAsked(SiteEvent, frozen=True):
    pass


class HealthChanged(SiteEvent, frozen=True):
    health: Health
    reason: str | None = None


class Surveyed(SiteEvent, frozen=True):
    scheduler: str
    has_queue: bool
    inventory: Inventory


class SurveyFailed(SiteEvent, frozen=True):
    reason: str


class Uploaded(SiteEvent, frozen=True):
    token: str


class InputsUnreadable(SiteEvent, frozen=True):
    """An upload stopped at the user's end, through no fault of the site."""

    token: str
    reasons: dict[int, str]  # by slot
    passing: frozenset[int] = frozenset()  # the slots whose trouble is a server's, and may pass
    changed: frozenset[int] = frozenset()  # the slots with an input that is no longer as it was submitted


class Cached(SiteEvent, frozen=True):
    """The large inputs that a site holds."""

    keys: frozenset[str]


class SubmitAnswered(SiteEvent, frozen=True):
    token: str
    outcome: SubmitOutcome


class Sighted(SiteEvent, frozen=True):
    sightings: tuple[Sighting, ...]


class Recalled(Sighted, frozen=True):
    pass


class Polled(Sighted, frozen=True):
    listed: tuple[NativeJob, ...]
    history: tuple[NativeJob, ...] = ()


class Chosen(SiteEvent, frozen=True):
    places: tuple[Place, ...]


class Marked(SiteEvent, frozen=True):
    markers: tuple[tuple[Place, Marker], ...]


class Delivery(Struct, frozen=True):
    place: Place
    not_produced: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    problem: str | None = None  # not all is home, and the rest stays at the site
    refusal: str | None = None  # a server will not take a result, which has come home instead
    logs: dict[str, str] = {}  # where `stdout` and `stderr` now are
    lagging: bool = False  # the login node does not show all that the runner saw
    vanished: bool = False
    withheld: bool = False  # it left something that does not travel, such as .git


class Collected(SiteEvent, frozen=True):
    deliveries: tuple[Delivery, ...]


class Cancelled(SiteEvent, frozen=True):
    places: tuple[Place, ...]
    at_work: tuple[Sighting, ...] = ()  # pilots that were spared


class Swept(SiteEvent, frozen=True):
    tokens: tuple[str, ...]  # those that are gone
    busy: tuple[str, ...] = ()


class ActionFailed(SiteEvent, frozen=True):
    """No whole reply came. Any part of the action may have happened, or may yet."""

    action: Action
    reason: str
