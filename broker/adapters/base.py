"""What an adapter provides. It builds `sh` commands and parses their replies, and does no I/O itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from msgspec import Struct

from broker.model.errors import UnavailableError
from broker.model.inventory import Inventory
from broker.model.native import NativeJob, Reply, SubmitOutcome
from broker.model.resources import Aspect, Layout, Resources
from broker.model.sites import QueueSettings, SiteSettings


class UnsoundReplyError(UnavailableError):
    """A reply failed, was cut off or cannot be read. It says nothing about any job."""


class Request(Struct, frozen=True, kw_only=True):
    """One allocation to submit: a single job, or a native array with tasks 1 to `tasks`."""

    token: str  # the native job name: a letter, then letters and digits
    script: str  # absolute path of the `sh` script that each task runs; the spool may be `noexec`
    queue: str
    layout: Layout
    settings: QueueSettings  # the site's, the queue's and the job's, merged
    tasks: int = 1
    reservation: str | None = None
    avoid_hosts: tuple[str, ...] = ()  # a hint: jobs keep failing there
    resources: Resources = Resources()  # what the job asked for, of which `layout` was made
    # The job's own options for this scheduler. An aspect that is listed, even with no words, is not to be
    # written from `layout`.
    written: Mapping[Aspect, tuple[str, ...]] = {}

    @property
    def written_words(self) -> list[str]:
        return [word for words in self.written.values() for word in words]


class NativeSubmission(Struct, frozen=True):
    """`command` runs in the script's directory, after `files` have been written there.

    It turns requeueing off, discards the scheduler's own output files, and starts the job in a directory
    that outlives the spool.
    """

    command: str
    files: dict[str, str] = {}


class Adapter(ABC):
    name: ClassVar[str]
    # Exits 0 only where this batch system answers: a client without a controller is not enough.
    detect_command: ClassVar[str]
    # The next three are `sh` text for use inside an allocation.
    id_expression: ClassVar[str]  # between double quotes, gives this task's `NativeJob.id`
    task_expression: ClassVar[str]  # likewise, its number in an array. Not used outside one
    hosts_command: ClassVar[str]  # prints the allocation's machines, one a line; repeats are allowed
    # False when nothing queues at the site, so that jobs must wait at the gateway for room.
    has_queue: ClassVar[bool] = True
    # False when a job does not inherit the submit command's variables, and must read them from the spool.
    passes_environment: ClassVar[bool] = True

    def __init__(self, site: SiteSettings) -> None:
        self.site = site

    @abstractmethod
    def inventory_commands(self) -> Mapping[str, str]:
        """Commands by name. Their number does not depend on the site's size."""

    @abstractmethod
    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory: ...

    @abstractmethod
    def submission(self, request: Request) -> NativeSubmission:
        """Raises InvalidError, naming the setting to add, for a request that cannot be expressed here."""

    @abstractmethod
    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        """Never raises: what is neither a clear yes nor a clear no is Doubtful."""

    @abstractmethod
    def status_command(self) -> str:
        """List all of this account's jobs with their names. This is also how a token is found."""

    @abstractmethod
    def parse_status(self, reply: Reply) -> list[NativeJob]:
        """One entry for each array task. Raises UnsoundReplyError unless the listing is whole."""

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str | None:
        """Ask how these jobs, none older than `age_s`, ended. None where nothing can be asked."""
        return None

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        """History is optional at most sites, so a failed reply gives an empty list."""
        return []

    @abstractmethod
    def cancel_command(self, ids: Sequence[str]) -> str:
        """Remove these tasks. Ids that are gone already must not keep the others from being removed."""

    def suspend_command(self, ids: Sequence[str]) -> str | None:
        """None where owners may not suspend. The runner stops the job's process group in any case."""
        return None

    def resume_command(self, ids: Sequence[str]) -> str | None:
        return None

    def launcher(self, layout: Layout) -> str:
        """`sh` words that start the command after them once for each task."""
        return f"mpiexec -n {layout.tasks}"
