"""`Adapter` is the interface to a batch system. It builds `sh` commands and parses replies, without I/O."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from shlex import quote
from typing import ClassVar

from msgspec import Struct

from broker.adapters.job_names import native_name
from broker.model.errors import UnavailableError
from broker.model.inventory import Inventory
from broker.model.native import NativeJob, Reply, SubmitOutcome
from broker.model.resources import Aspect, Layout, Resources
from broker.model.sites import QueueSettings, SiteSettings


class UnsoundReplyError(UnavailableError):
    """A reply failed, was cut off or cannot be read. It says nothing about any job."""


class Request(Struct, frozen=True, kw_only=True):
    """A request asks to submit one allocation: a single job, or a native array with tasks 1 to `tasks`."""

    token: str  # The token identifies the native job. It is a letter, then letters and digits.
    label: str = ""  # This tells people which jobs the allocation runs.
    script: str  # Each task runs this absolute path with `sh`, because the spool may be mounted `noexec`.
    queue: str
    layout: Layout
    settings: QueueSettings  # These merge the settings of the site, the queue and the job.
    tasks: int = 1
    reservation: str | None = None
    avoid_hosts: tuple[str, ...] = ()  # Jobs keep failing on these hosts. This is only a hint.
    resources: Resources = Resources()  # The job asked for these, and `layout` was made from them.
    # These are the job's own options for this scheduler. An adapter must not write a listed aspect from
    # `layout`, even if the aspect has no words.
    written: Mapping[Aspect, tuple[str, ...]] = {}

    @property
    def name(self) -> str:
        """The native job gets this name. It starts with a letter, and has only letters, digits, - and _."""
        return native_name(self.label, self.token)

    @property
    def written_words(self) -> list[str]:
        return [word for words in self.written.values() for word in words]


class NativeSubmission(Struct, frozen=True):
    """`command` runs in the script's directory, after `files` have been written there.

    It must turn requeueing off, discard the scheduler's own output files, and start the job in a directory
    that outlives the spool.
    """

    command: str
    files: dict[str, str] = {}


class Adapter(ABC):
    name: ClassVar[str]
    # This must exit 0 only where the batch system answers: a client without a controller is not enough.
    detect_command: ClassVar[str]
    # The next three are `sh` text for use inside an allocation.
    id_expression: ClassVar[str]  # Between double quotes, this gives the task's `NativeJob.id`.
    task_expression: ClassVar[str]  # This gives the task's number. It is used only in an array.
    hosts_command: ClassVar[str]  # This prints the allocation's machines, one a line, perhaps repeated.
    # If this is False, nothing queues at the site, so jobs wait at the gateway until there is room.
    has_queue: ClassVar[bool] = True
    # If this is False, a job does not inherit the submit command's variables, and reads them from the spool.
    passes_environment: ClassVar[bool] = True

    def __init__(self, site: SiteSettings) -> None:
        self.site = site

    @abstractmethod
    def inventory_commands(self) -> Mapping[str, str]:
        """Return commands by name. Their number must not grow with the site's size."""

    @abstractmethod
    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory: ...

    @abstractmethod
    def submission(self, request: Request) -> NativeSubmission:
        """Raise an InvalidError that names the setting to add, if the request cannot be expressed here."""

    @abstractmethod
    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        """Never raise: a reply that is neither a clear yes nor a clear no is Doubtful."""

    @abstractmethod
    def status_command(self) -> str:
        """List all of this account's jobs with their names, by which a token is also found."""

    @abstractmethod
    def parse_status(self, reply: Reply) -> list[NativeJob]:
        """Return an entry for each array task. Raise UnsoundReplyError unless the listing is complete."""

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str | None:
        """Ask how these jobs, none older than `age_s`, ended. Return None if there is no way to ask."""
        return None

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        """History is optional at most sites, so a failed reply gives an empty list."""
        return []

    @abstractmethod
    def cancel_command(self, ids: Sequence[str]) -> str:
        """Remove these tasks. Ids that are gone already must not keep the others from being removed."""

    def suspend_command(self, ids: Sequence[str]) -> str | None:
        """Return None if owners may not suspend. The runner stops the job's process group in any case."""
        return None

    def resume_command(self, ids: Sequence[str]) -> str | None:
        return None

    def join_command(self, id: str, host: str) -> str:
        """Start `sh` beside a running task, with the caller's input and output. By default it uses `ssh`."""
        name = quote(host.partition(".")[0])
        refusal = quote(f"{self.name} cannot add a process to a running job, so this needs ssh to its node")
        return (
            f'case "$(uname -n)." in {name}.*) sh ;; *) ssh -T -o BatchMode=yes -- {quote(host)} exec sh ||\n'
            f"{{ [ $? != 255 ] || echo {refusal} >&2; false; }} ;; esac"
        )

    def launcher(self, layout: Layout) -> str:
        """Return `sh` words that start the command after them once for each task."""
        return f"mpiexec -n {layout.tasks}"
