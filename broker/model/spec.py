"""A job as its owner describes it. Every input format becomes this, and the daemon takes nothing else.

Texts may hold placeholders, which `placeholders.expand` fills in for each job.
"""

from enum import StrEnum
from posixpath import join
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from broker.model.indices import Indices
from broker.model.resources import Count, Freight, Needs, Resources, Shape


class Described(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Nothing in a description is ignored, so an unknown field is an error."""


class Workplace(StrEnum):
    STAGED = "staged"  # a private directory in the site's spool
    IN_PLACE = "in-place"  # a directory that gateway and site both see
    SITE_DIR = "site-dir"  # a directory that exists at the site


class IfExists(StrEnum):
    KEEP_BOTH = "keep-both"
    OVERWRITE = "overwrite"
    KEEP_OLD = "keep-old"
    APPEND = "append"


class Input(Described, frozen=True):
    """A file or directory to put into the job's directory: from `source`, or made of `text`."""

    source: str | None = None  # a path at the gateway, relative to `JobSpec.directory`, or a URL
    name: str | None = None  # its path in the job's directory; by default a relative source keeps its own
    text: str | None = None
    is_pattern: bool = False  # `source` may hold * ? [ ]
    executable: bool = False
    late: bool = False  # `source` is read when the job is sent, and not at the submit
    text_from: str | None = None  # the file that `text` was read from, which a retry reads again
    encoding: Literal["utf-8", "latin-1"] = "utf-8"  # of `text`; Latin-1 carries any bytes through JSON

    @property
    def data(self) -> bytes:
        """The contents of the file that is made of `text`."""
        return (self.text or "").encode(self.encoding, "surrogateescape")


class Output(Described, frozen=True):
    """A file or directory to bring back from the job's directory."""

    name: str
    target: str | None = None  # a path at the gateway or a URL; by default `name` under `JobSpec.directory`
    is_pattern: bool = False  # `name` may hold * ? [ ]; then `target` is a directory
    if_exists: IfExists = IfExists.KEEP_BOTH
    optional: bool = False  # otherwise the job fails when it does not produce this


class Stream(Described, frozen=True):
    """Where standard input comes from, or output or error goes."""

    path: str
    # True: the job opens `path` itself, relative to its working directory (`~/` is home there, and a
    # directory gets a file named after the job). False: `path` is at the gateway, and is copied.
    at_site: bool = False
    append: bool = False


class Credential(Described, frozen=True):
    """A secret file, such as a proxy or a token, that is kept fresh at the site while the job needs it."""

    path: str  # at the gateway, relative to `JobSpec.directory`
    variable: str | None = None  # gets its path at the site. By default X509_USER_PROXY or BEARER_TOKEN_FILE


class Limit(StrEnum):
    """Per-process limits: seconds for CPU time, counts for files and processes, otherwise bytes."""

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
    """The variables that every job gets."""

    JOB_ID = "BROKER_JOB_ID"  # 12.3
    ARRAY_ID = "BROKER_ARRAY_ID"  # 12
    INDEX = "BROKER_INDEX"  # 3; empty outside an array
    NAME = "BROKER_JOB_NAME"
    SITE = "BROKER_SITE"
    QUEUE = "BROKER_QUEUE"
    CPUS = "BROKER_CPUS"
    CPUS_PER_TASK = "BROKER_CPUS_PER_TASK"
    TASKS = "BROKER_TASKS"
    NODES = "BROKER_NODES"
    NODEFILE = "BROKER_NODEFILE"  # a file with one host name for each task
    WORKDIR = "BROKER_WORKDIR"
    STDOUT = "BROKER_STDOUT"
    STDERR = "BROKER_STDERR"


class Array(Described, frozen=True):
    indices: Indices
    throttle: Count | None = None  # at most this many at the sites at once
    index_name: str | None = "index"  # {index} stands for the index, as {broker.index} always does
    columns: tuple[str, ...] = ()  # {column} stands for the job's value in it
    rows: tuple[tuple[str, ...], ...] = ()  # one for each index, in order


class Dependency(Described, frozen=True):
    """A job to wait for: one with an id, or an earlier entry of the same submit."""

    job: str | None = None
    sibling: Annotated[int, Meta(ge=0)] | None = None
    any_end: bool = False  # otherwise it must be done
    by_index: bool = False  # each job of this array waits for the same index of that one


class Notice(Described, frozen=True):
    """Whom to tell, through the completion hook."""

    addresses: tuple[str, ...] = ()  # none: the owner
    on_start: bool = False
    on_done: bool = True
    on_failure: bool = True


class Alert(Described, frozen=True):
    """A signal to the job's processes before its time limit."""

    signal: Literal["HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "XCPU"] = "USR1"
    before_s: Count = 60
    to: Literal["all", "program", "children"] = "all"  # children: those that the program itself started


class JobSpec(Described, frozen=True):
    command: tuple[str, ...]  # run without a shell. Empty: the job only stages files
    directory: str = ""  # where it was submitted from: an absolute path, set by the client
    name: str = ""  # by default the program's
    env: dict[str, str] = {}
    aliases: dict[str, Fact] = {}  # variables that repeat one of ours, such as PBS_O_WORKDIR
    fallback_aliases: dict[str, Fact] = {}  # likewise, unless the site's scheduler has set them
    resources: Resources = Resources()
    needs: Needs = Needs()
    limits: dict[Limit, Annotated[int, Meta(ge=0)]] = {}
    launch: bool = False  # start the command once for each task, through the site's launcher

    workplace: Workplace = Workplace.STAGED
    # Staged: a subdirectory of the private one, under which inputs and outputs then lie.
    # In place: by default `directory`. Site dir: absolute, or relative to home.
    workdir: str | None = None
    inputs: tuple[Input, ...] = ()
    freight: tuple[Freight, ...] = ()  # set by the daemon, from the inputs as they are at the submit
    outputs: tuple[Output, ...] | None = None  # None: all that a staged job created or changed
    credentials: tuple[Credential, ...] = ()
    stdin: Stream | None = None
    stdout: Stream | None = None  # by default broker-ID.out in `directory`
    stderr: Stream | None = None
    join_streams: bool = False  # errors go where output goes

    array: Array | None = None
    after: tuple[Dependency, ...] = ()
    hold: bool = False
    begin: float | None = None  # epoch seconds, as is the deadline
    deadline: float | None = None  # a job that has not finished by then is ended
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0  # higher leaves the gateway first
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    alert: Alert | None = None
    continue_until: str | None = None  # start it again and again, until this file is in its directory
    checkpoint: tuple[str, ...] = ()  # the files that go from one start to the next; * ? [ ] in the last part
    notice: Notice | None = None
    labels: dict[str, str] = {}  # kept and shown, with no effect on the job
    exclude: tuple[str, ...] = ()  # gitignore's patterns, for what is not to be sent of the inputs
    out_dir: str | None = None  # for results and logs, relative to `directory`; {id} is the job's id

    @property
    def title(self) -> str:
        return self.name or (self.command[0].rpartition("/")[2] if self.command else "staging")

    @property
    def result_directory(self) -> str:
        """Where relative paths of results and logs start, at the gateway."""
        return join(self.directory, self.out_dir) if self.out_dir else self.directory

    def sharing(self, other: "JobSpec") -> "JobSpec":
        """An equal description that takes less memory, by using the other's parts where they are equal."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return JobSpec(*[theirs if theirs == own else own for own, theirs in pairs])

    def shape(self, owner: str) -> Shape:
        shared = (self.workdir or self.directory) if self.workplace is Workplace.IN_PLACE else None
        return Shape(owner, self.resources, self.needs, shared, self.freight)
