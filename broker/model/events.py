"""Events are the engine's only input: clock ticks, users' requests and reports from sites."""

from msgspec import Struct

from broker.model.actions import Action
from broker.model.amendments import AS_SUBMITTED, Amendment
from broker.model.evidence import AttemptStatus, Marker, Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.inventory import Inventory
from broker.model.native import NativeJob, SubmitOutcome
from broker.model.records import Copy, DataSet, Job, Submission
from broker.model.scheduling import Scheduling
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.states import UNSUCCESSFUL, Control, Health, State


class Event(Struct, frozen=True, tag=True):
    pass


class Tick(Event, frozen=True):
    now: float


class Configured(Event, frozen=True):
    sites: tuple[SiteSettings, ...]
    scheduling: Scheduling = Scheduling()


class ParentProgress(Struct, frozen=True):
    """This tells the engine how far a submission's jobs have got, because it forgets finished ones."""

    indices: Indices
    done: Indices
    unsuccessful: Indices
    is_array: bool


class SubmitAsked(Event, frozen=True):
    owner: str
    specs: tuple[JobSpec, ...]
    key: str | None = None
    parents: dict[int, ParentProgress] = {}
    in_burst: bool = False  # More submits are expected at once, so placement may wait a moment for them.
    max_waiting: int | None = None  # The owner may have at most this many waiting jobs.
    manifests: tuple[str | None, ...] = ()  # Each spec has its snapshot here, unless none of them has one.


class ControlAsked(Event, frozen=True):
    control: Control
    jobs: tuple[JobId, ...]


class RetryAsked(Event, frozen=True):
    jobs: tuple[JobId, ...]
    submissions: tuple[Submission, ...]
    unsuccessful: tuple[Job, ...]
    parents: dict[int, ParentProgress] = {}
    manifests: dict[int, list[tuple[str | None, Indices]]] = {}  # Each submission gets new snapshots.
    change: Amendment = AS_SUBMITTED
    states: tuple[State, ...] = UNSUCCESSFUL  # Only the jobs in these states are retried.


class UpdateAsked(Event, frozen=True):
    jobs: tuple[JobId, ...]
    change: Amendment


class Updated(Struct, frozen=True):
    """This is the engine's answer to an update."""

    count: int
    recalled: tuple[JobId, ...]  # These are among those counted, but change only if they have not started.


class DataSetAddAsked(Event, frozen=True):
    """Reserve a name for an incomplete data set. The answer is its record, which may be an earlier one."""

    data_set: DataSet


class DataSetAdded(Event, frozen=True):
    id: str
    size: int
    files: int


class DataSetRemovalAsked(Event, frozen=True):
    owner: str
    name: str


class CopyChanged(Event, frozen=True):
    id: str
    site: str
    copy: Copy | None


class EvictionAsked(Event, frozen=True):
    """The answer says whether the copy at `site` may be deleted, given that the one at `spared` is whole."""

    id: str
    site: str
    spared: str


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
    """An upload failed because the user's inputs could not be read. The site is not at fault."""

    token: str
    reasons: dict[int, str]  # The keys are slots.
    passing: frozenset[int] = frozenset()  # These slots failed at a file server, which may recover.
    changed: frozenset[int] = frozenset()  # These slots have an input that has changed since the submit.


class SiteUnsuitable(SiteEvent, frozen=True):
    """An upload failed because its jobs cannot run at this site, as when their environment does not build."""

    token: str
    reason: str


class Cached(SiteEvent, frozen=True):
    """The site's cache holds these large inputs."""

    keys: frozenset[str]


class Transferred(SiteEvent, frozen=True):
    """This many bytes went to the site in this time."""

    size: int
    seconds: float


class SubmitAnswered(SiteEvent, frozen=True):
    token: str
    outcome: SubmitOutcome


class Sighted(SiteEvent, frozen=True):
    sightings: tuple[AttemptStatus, ...]


class Recalled(Sighted, frozen=True):
    pass


class Polled(Sighted, frozen=True):
    listed: tuple[NativeJob, ...]
    history: tuple[NativeJob, ...] = ()


class Chosen(SiteEvent, frozen=True):
    places: tuple[Place, ...]


class Marked(SiteEvent, frozen=True):
    markers: tuple[tuple[Place, Marker], ...]


class Published(Struct, frozen=True):
    """An output is in its place at the site. It becomes a data set in the commit that makes its job done."""

    id: str
    name: str
    size: int
    files: int
    copy: Copy


class Delivery(Struct, frozen=True):
    place: Place
    not_produced: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    problem: str | None = None  # Some results could not be fetched, and they stay at the site.
    refusal: str | None = None  # A server refused a result, which was delivered to the gateway instead.
    logs: dict[str, str] = {}  # This maps `stdout` and `stderr` to their delivered paths.
    lagging: bool = False  # The login node does not yet show all the files that the runner saw.
    vanished: bool = False
    withheld: bool = False  # The job left files that are not fetched by default, such as .git.
    published: tuple[Published, ...] = ()


class Collected(SiteEvent, frozen=True):
    deliveries: tuple[Delivery, ...]


class Cancelled(SiteEvent, frozen=True):
    places: tuple[Place, ...]
    at_work: tuple[AttemptStatus, ...] = ()  # These pilots were spared because they are working.


class Swept(SiteEvent, frozen=True):
    tokens: tuple[str, ...]  # The directories of these tokens are gone.
    busy: tuple[str, ...] = ()


class ActionFailed(SiteEvent, frozen=True):
    """No complete reply came. Any part of the action may have happened, or may still happen."""

    action: Action
    reason: str
