"""`JobSpec` is a job as its owner describes it. Every input format is read into it.

Texts may hold placeholders, which `placeholders.expand` fills in for each job.
"""

from enum import StrEnum
from posixpath import join
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from broker.model.environments import Environment
from broker.model.indices import Indices
from broker.model.resources import Count, Freight, Needs, Resources, Shape

DATA_SCHEME = "data://"


class Described(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Nothing in a description is ignored, so an unknown field is an error."""


class Workplace(StrEnum):
    STAGED = "staged"  # The job runs in a private directory in the site's spool.
    IN_PLACE = "in-place"  # The job runs in a directory that gateway and site both see.
    SITE_DIR = "site-dir"  # The job runs in a directory that exists at the site.


class IfExists(StrEnum):
    KEEP_BOTH = "keep-both"
    OVERWRITE = "overwrite"
    KEEP_OLD = "keep-old"
    APPEND = "append"


class Input(Described, frozen=True):
    """An input is a file or directory for the job's directory. It comes from `source`, or holds `text`."""

    source: str | None = None  # This is a URL, or a path at the gateway relative to `JobSpec.directory`.
    name: str | None = None  # This is the path in the job's directory. A relative source keeps its own.
    text: str | None = None
    is_pattern: bool = False  # `source` may hold the wildcards * ? [ ].
    executable: bool = False
    late: bool = False  # `source` is read when the job is sent, and not at the submit.
    text_from: str | None = None  # `text` was read from this file, which a retry reads again.
    encoding: Literal["utf-8", "latin-1"] = "utf-8"  # Latin-1 lets `text` carry any bytes through JSON.

    @property
    def data(self) -> bytes:
        return (self.text or "").encode(self.encoding, "surrogateescape")


class Output(Described, frozen=True):
    """An output is a file or directory to bring back from the job's directory."""

    name: str
    target: str | None = None  # This is a URL or a path at the gateway, by default `name` itself.
    is_pattern: bool = False  # `name` may hold the wildcards * ? [ ], and `target` is a directory.
    if_exists: IfExists = IfExists.KEEP_BOTH
    optional: bool = False  # A job fails if it does not produce an output that is not optional.


class Stream(Described, frozen=True):
    """A stream says where standard input comes from, or where output or errors go."""

    path: str
    # If True, the job opens `path` itself, relative to its working directory: `~/` is its home, and a
    # directory gets a file named after the job. If False, `path` is at the gateway and is copied.
    at_site: bool = False
    append: bool = False


class Credential(Described, frozen=True):
    """A credential is a secret file, such as a proxy or a token, that is kept fresh at the job's site."""

    path: str  # The path is at the gateway, relative to `JobSpec.directory`.
    # This gets the path at the site, by default X509_USER_PROXY or BEARER_TOKEN_FILE.
    variable: str | None = None


class Limit(StrEnum):
    """These limits apply to each process. CPU time is in seconds, and sizes are in bytes."""

    CORE_SIZE = "core-size"
    CPU_TIME = "cpu-time"
    DATA_SIZE = "data-size"
    FILE_SIZE = "file-size"
    LOCKED_MEMORY = "locked-memory"
    OPEN_FILES = "open-files"
    PROCESSES = "processes"
    STACK_SIZE = "stack-size"
    VIRTUAL_MEMORY = "virtual-memory"


class Fact(StrEnum):
    """Every job gets these environment variables."""

    JOB_ID = "BROKER_JOB_ID"  # For job 12.3, this is `12.3`.
    ARRAY_ID = "BROKER_ARRAY_ID"  # For job 12.3, this is `12`.
    INDEX = "BROKER_INDEX"  # For job 12.3, this is `3`. Outside an array it is empty.
    NAME = "BROKER_JOB_NAME"
    SITE = "BROKER_SITE"
    QUEUE = "BROKER_QUEUE"
    CPUS = "BROKER_CPUS"
    CPUS_PER_TASK = "BROKER_CPUS_PER_TASK"
    TASKS = "BROKER_TASKS"
    NODES = "BROKER_NODES"
    NODEFILE = "BROKER_NODEFILE"  # The file has one host name for each task.
    WORKDIR = "BROKER_WORKDIR"
    STDOUT = "BROKER_STDOUT"
    STDERR = "BROKER_STDERR"


class Array(Described, frozen=True):
    indices: Indices
    throttle: Count | None = None  # At most this many jobs are at the sites at once.
    index_name: str | None = "index"  # `{index}` stands for the index, as `{broker.index}` always does.
    columns: tuple[str, ...] = ()  # `{column}` stands for the job's value in that column.
    rows: tuple[tuple[str, ...], ...] = ()  # Each index has one row, in order.


class Dependency(Described, frozen=True):
    """The job waits for the one with the id `job`, or for an earlier `sibling` of the same submit."""

    job: str | None = None
    sibling: Annotated[int, Meta(ge=0)] | None = None
    any_end: bool = False  # If False, the parent must end as done.
    by_index: bool = False  # Each job of this array waits for the same index of the parent.


class Notice(Described, frozen=True):
    """A notice says whom the completion hook tells, and when."""

    addresses: tuple[str, ...] = ()  # Without addresses, the owner is told.
    on_start: bool = False
    on_done: bool = True
    on_failure: bool = True


class Alert(Described, frozen=True):
    """An alert is a signal that the job's processes get before its time limit."""

    signal: Literal["HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "XCPU"] = "USR1"
    before_s: Count = 60
    to: Literal["all", "program", "children"] = "all"  # Children are those that the program started.


class JobSpec(Described, frozen=True):
    command: tuple[str, ...]  # The command runs without a shell. If it is empty, the job only stages files.
    directory: str = ""  # The client sets this to the absolute path that the job is submitted from.
    name: str = ""  # The default is the program's name.
    env: dict[str, str] = {}
    aliases: dict[str, Fact] = {}  # These variables repeat one of broker's, as PBS_O_WORKDIR does.
    fallback_aliases: dict[str, Fact] = {}  # These do too, unless the site's scheduler has set them.
    resources: Resources = Resources()
    needs: Needs = Needs()
    limits: dict[Limit, Annotated[int, Meta(ge=0)]] = {}
    launch: bool = False  # The site's launcher starts the command once for each task.

    workplace: Workplace = Workplace.STAGED
    # For a staged job, this is a subdirectory of its private one, and holds its inputs and outputs. In place,
    # the default is `directory`. A site directory is absolute, or relative to home.
    workdir: str | None = None
    inputs: tuple[Input, ...] = ()
    freight: tuple[Freight, ...] = ()  # The daemon lists the large inputs here at the submit.
    outputs: tuple[Output, ...] | None = None  # None brings back all that a staged job created or changed.
    credentials: tuple[Credential, ...] = ()
    stdin: Stream | None = None
    stdout: Stream | None = None  # The default is broker-ID.out in `directory`.
    stderr: Stream | None = None
    join_streams: bool = False  # Errors go where output goes.

    array: Array | None = None
    after: tuple[Dependency, ...] = ()
    hold: bool = False
    begin: float | None = None  # This and the deadline are epoch seconds.
    deadline: float | None = None  # A job that has not finished by then is ended.
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0  # A higher one leaves the gateway first.
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    grow: bool = False  # A retry after a memory or time limit asks for twice as much.
    alert: Alert | None = None
    continue_until: str | None = None  # The job is started again until this file is in its directory.
    # These files go from one start to the next. A last part may be a pattern.
    checkpoint: tuple[str, ...] = ()
    notice: Notice | None = None
    notify: tuple[str, ...] = ()  # These Apprise URLs are told when all its jobs have ended. They are secret.
    labels: dict[str, str] = {}  # Labels are kept and shown, and have no effect on the job.
    exclude: tuple[str, ...] = ()  # Inputs that match these gitignore patterns are not sent.
    out_dir: str | None = None  # Results and logs go here, relative to `directory`. `{id}` is the job's id.
    environment: Environment | None = None

    @property
    def title(self) -> str:
        return self.name or (self.command[0].rpartition("/")[2] if self.command else "staging")

    @property
    def result_directory(self) -> str:
        """Relative paths of results and logs start at this directory of the gateway."""
        return join(self.directory, self.out_dir) if self.out_dir else self.directory

    def sharing(self, other: "JobSpec") -> "JobSpec":
        """Return an equal description that saves memory by reusing the equal parts of `other`."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return JobSpec(*[theirs if theirs == own else own for own, theirs in pairs])

    def shape(self, owner: str) -> Shape:
        shared = (self.workdir or self.directory) if self.workplace is Workplace.IN_PLACE else None
        environment = Freight(self.environment.key, self.environment.size) if self.environment else None
        sources = (each.source or "" for each in self.inputs)
        data_sets = sorted(
            {each.removeprefix(DATA_SCHEME) for each in sources if each.startswith(DATA_SCHEME)}
        )
        return Shape(owner, self.resources, self.needs, shared, self.freight, environment, tuple(data_sets))
