"""The Python API and the daemon share these DRMAA 2 enumerations and structures.

None is the standard's "unset". Sizes are in KiB, as in C.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum, StrEnum

HOME_DIR, WORKING_DIR, INDEX = "$DRMAA2_HOME_DIR$", "$DRMAA2_WORKING_DIR$", "$DRMAA2_INDEX$"


class JobState(IntEnum):
    UNDETERMINED = 0
    QUEUED = 1
    QUEUED_HELD = 2
    RUNNING = 3
    SUSPENDED = 4
    REQUEUED = 5
    REQUEUED_HELD = 6
    DONE = 7
    FAILED = 8


class Event(IntEnum):
    NEW_STATE = 0
    MIGRATED = 1
    ATTRIBUTE_CHANGE = 2


class Capability(IntEnum):
    ADVANCE_RESERVATION = 0
    RESERVE_SLOTS = 1
    CALLBACK = 2
    BULK_JOBS_MAXPARALLEL = 3
    JT_EMAIL = 4
    JT_STAGING = 5
    JT_DEADLINE = 6
    JT_MAXSLOTS = 7
    JT_ACCOUNTINGID = 8
    RT_STARTNOW = 9
    RT_DURATION = 10
    RT_MACHINEOS = 11
    RT_MACHINEARCH = 12


class Os(IntEnum):
    OTHER_OS = 0
    AIX = 1
    BSD = 2
    LINUX = 3
    HPUX = 4
    IRIX = 5
    MACOS = 6
    SUNOS = 7
    TRU64 = 8
    UNIXWARE = 9
    WIN = 10
    WINNT = 11


class Cpu(IntEnum):
    OTHER_CPU = 0
    ALPHA = 1
    ARM = 2
    ARM64 = 3
    CELL = 4
    PARISC = 5
    PARISC64 = 6
    X86 = 7
    X64 = 8
    IA64 = 9
    MIPS = 10
    MIPS64 = 11
    PPC = 12
    PPC64 = 13
    SPARC = 14
    SPARC64 = 15
    PPC64LE = 16


class ResourceLimit(StrEnum):
    CORE_FILE_SIZE = "CORE_FILE_SIZE"
    CPU_TIME = "CPU_TIME"
    DATA_SIZE = "DATA_SIZE"
    FILE_SIZE = "FILE_SIZE"
    OPEN_FILES = "OPEN_FILES"
    STACK_SIZE = "STACK_SIZE"
    VIRTUAL_MEMORY = "VIRTUAL_MEMORY"
    WALLCLOCK_TIME = "WALLCLOCK_TIME"


@dataclass(slots=True)
class JobTemplate:
    remote_command: str | None = None
    args: list[str] = field(default_factory=list)
    submit_as_hold: bool = False
    rerunnable: bool = False
    job_environment: dict[str, str] = field(default_factory=dict)
    working_directory: str | None = None
    job_category: str | None = None
    email: list[str] = field(default_factory=list)
    email_on_started: bool = False
    email_on_terminated: bool = False
    job_name: str | None = None
    input_path: str | None = None
    output_path: str | None = None
    error_path: str | None = None
    join_files: bool = False
    reservation_id: str | None = None
    queue_name: str | None = None
    min_slots: int | None = None
    max_slots: int | None = None
    priority: int | None = None
    candidate_machines: list[str] = field(default_factory=list)
    min_phys_memory: int | None = None
    machine_os: Os | None = None
    machine_arch: Cpu | None = None
    start_time: datetime | None = None
    deadline_time: datetime | None = None
    stage_in_files: dict[str, str] = field(default_factory=dict)
    stage_out_files: dict[str, str] = field(default_factory=dict)
    resource_limits: dict[ResourceLimit, int] = field(default_factory=dict)
    accounting_id: str | None = None
    native_specification: str | None = None


@dataclass(slots=True, kw_only=True)
class JobInfo:
    """This also serves as a filter, in which an unset field matches anything."""

    job_id: str | None = None
    job_name: str | None = None
    exit_status: int | None = None
    terminating_signal: str | None = None
    annotation: str | None = None
    job_state: JobState | None = None
    job_sub_state: str | None = None
    allocated_machines: list[str] = field(default_factory=list)
    submission_machine: str | None = None
    job_owner: str | None = None
    slots: int | None = None
    queue_name: str | None = None
    wallclock_time: timedelta | None = None
    cpu_time: timedelta | None = None
    submission_time: datetime | None = None
    dispatch_time: datetime | None = None
    finish_time: datetime | None = None
    site: str | None = None
    native_id: str | None = None


@dataclass(frozen=True)
class Version:
    major: str
    minor: str


@dataclass(frozen=True)
class QueueInfo:
    name: str


@dataclass(frozen=True, kw_only=True)
class MachineInfo:
    name: str
    available: bool = False
    sockets: int | None = None
    cores_per_socket: int | None = None
    threads_per_core: int | None = None
    load: float | None = None
    phys_memory: int | None = None
    virt_memory: int | None = None
    machine_arch: Cpu | None = None
    machine_os_version: Version | None = None
    machine_os: Os | None = None


@dataclass(frozen=True)
class Notification:
    event: Event
    job_id: str
    session_name: str
    job_state: JobState


# The daemon returns the following types, from which the bindings make their handles.


@dataclass(frozen=True)
class SessionRef:
    name: str
    contact: str


@dataclass(frozen=True)
class JobRef:
    id: str
    job_name: str
    session_name: str | None = None  # A job of a monitoring session has None.


@dataclass(frozen=True)
class ArrayRef:
    id: str
    session_name: str
    job_list: list[JobRef]


@dataclass(frozen=True)
class NotificationBatch:
    sequence: int  # The next call asks for what comes after this number.
    notifications: list[Notification] = field(default_factory=list)
