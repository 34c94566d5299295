"""What the engine asks to have done at a site. Each action is answered by exactly one event."""

from msgspec import Struct

from broker.model.evidence import Marker, Place
from broker.model.ids import JobId
from broker.model.records import Allocation
from broker.model.spec import JobSpec, Output


class Action(Struct, frozen=True, tag=True):
    site: str


class Parcel(Struct, frozen=True):
    """One attempt, with its placeholders filled in."""

    place: Place
    job: JobId
    spec: JobSpec


class Upload(Action, frozen=True):
    allocation: Allocation
    parcels: tuple[Parcel, ...]


class StopUpload(Action, frozen=True):
    """The one action without an answer: the upload gives it."""

    token: str


class Submit(Action, frozen=True):
    allocation: Allocation


class Watched(Struct, frozen=True):
    place: Place
    native_id: str | None


class Poll(Action, frozen=True):
    """List the scheduler's jobs, then read these attempts, then ask the history about those that are gone."""

    attempts: tuple[Watched, ...]
    age_s: int  # of the oldest


class Recall(Action, frozen=True):
    """Rename each ticket to the name given, and report who has it."""

    names: tuple[tuple[Place, str], ...]


class Choose(Action, frozen=True):
    """Open the tickets of these winners of races."""

    places: tuple[Place, ...]


class Mark(Action, frozen=True):
    markers: tuple[tuple[Watched, Marker], ...]


class Pickup(Parcel, frozen=True):
    since: float  # files at home that changed after this are another job's fresh results
    carried: tuple[Output, ...] = ()  # a checkpoint: what these match goes to their targets alone
    superseded: int | None = None  # its number, if another attempt follows: then only the logs are wanted
    recorded: bool = False  # its exit record has been seen, so that and its logs must still be there


class Collect(Action, frozen=True):
    pickups: tuple[Pickup, ...]


class Cancel(Action, frozen=True):
    """Remove these tasks from the scheduler, under whichever ids their token is listed."""

    places: tuple[Place, ...]
    pilots: tuple[Place, ...] = ()  # likewise, unless their tickets show them to be at work


class Sweep(Action, frozen=True):
    tokens: tuple[str, ...]
    places: tuple[Place, ...]
