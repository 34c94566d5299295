"""These are the settings of one `[sites.NAME]` table. Durations are in seconds."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from broker.model.inventory import Maintenance
from broker.model.resources import Count, Needs

Attribute = str | bool | int | float


# A shared service has a "site" for each login: `alpha@ada`, or `alpha@+physics` for a community account.
COMMUNITY = "+"


def site_name_of(login: str) -> str:
    """Return the site's name in a login's name: `alpha` for `alpha@ada`."""
    return login.partition("@")[0]


def login_owner(login: str) -> str | None:
    """Return the user whose own login this is, or None for a community account or a plain site."""
    holder = login.partition("@")[2]
    return holder if holder and not holder.startswith(COMMUNITY) else None


def is_community(login: str) -> bool:
    return f"@{COMMUNITY}" in login


class Community(Struct, frozen=True, kw_only=True):
    """Several users of a shared service use this one account at a site."""

    user: str
    key: str
    account: str | None = None
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Machines(Struct, frozen=True, kw_only=True):
    """This describes a queue's identical machines, for a site that does not list them."""

    count: int
    cpus: int
    memory: int | None = None
    gpus: int = 0


class QueueSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """These say how to submit to a queue. They replace the site's values, but `submit_args` add up."""

    enabled: bool = True
    account: str | None = None
    qos: str | None = None
    submit_args: tuple[str, ...] = ()
    launcher: str | None = None  # These shell words go before a parallel command, instead of the adapter's.
    parallel_environment: str | None = None  # Grid Engine needs this for several CPUs of one machine.
    mpi_environment: str | None = None  # Grid Engine needs this for several machines.
    memory_resource: str | None = None  # This is the site's name for memory, such as h_vmem or pmem.
    memory_per: Literal["cpu", "node", "job"] | None = None  # `memory_resource` counts per this unit.
    memory_unit: Literal["KB", "MB", "GB"] | None = None  # LSF reads a bare number in this unit.
    gpu_resource: str | None = None
    machines: Machines | None = None  # Only Slurm uses this.


class SiteSettings(QueueSettings, frozen=True, kw_only=True):
    name: str

    host: tuple[str, ...] = ()  # The login nodes are tried in order. None at all means this machine.
    port: Count | None = None
    user: str | None = None
    key: str | None = None
    known_hosts: str | None = None
    ssh_config: str | None = None
    transport: Literal["asyncssh", "openssh"] = "asyncssh"

    scheduler: str | None = None  # The scheduler is detected if this is left out.
    cluster: str | None = None  # This picks a Slurm cluster, where the login node serves several.
    spool: str = "~/.broker"
    cache: int = 4 * 2**30  # The site keeps at most this many bytes of one user's inputs.
    prelude: str = ""
    shared_paths: tuple[str, ...] = ()
    software: dict[str, str] = {}
    attributes: dict[str, Attribute] = {}
    queues: dict[str, QueueSettings] = {}
    cpus: Count | None = None  # This and `memory` limit how much of a `direct` host is used.
    memory: int | None = None

    poll: float = 60  # Two status queries are at least this far apart.
    refresh: float | None = None  # Inventories are this far apart, by default `poll`.
    grace: float = 60  # The shared file system may lag by this much.
    timeout: float = 60  # This limits any one call, and silence during a transfer.
    wait_for_verdict: bool = False  # The scheduler's verdict may overrule an exit code of 0.
    move_after: float = 30  # A job that has queued this long moves to a site that could start it at once.
    speed: float = 1  # This is the speed of the site's cores, relative to other sites'.
    price: float = 0  # A core-hour costs this much. Only jobs that opt in go to a site with a price.
    budget: float | None = None  # No more than this is ever spent at the site.
    maintenance: tuple[Maintenance, ...] = ()  # These add to the windows that the scheduler reports.
    match_modules: bool = True  # If False, the site is never ruled out for lack of a module.
    allow_race: bool = True
    pack_time: float = 3600  # An allocation for packed jobs has this time limit, unless they need more.
    max_queued: Count = 100
    max_array: Count = 1000
    max_connects_per_hour: Count = 60

    groups: tuple[str, ...] = ()  # Only these groups may use the site. If there are none, all may.
    community: dict[str, Community] = {}
    members: frozenset[str] | None = None  # The login takes only these users' jobs. This is not a config key.

    @property
    def title(self) -> str:
        return site_name_of(self.name)

    def admits(self, owner: str) -> bool:
        return self.members is None or owner in self.members

    def for_queue(self, queue: str) -> QueueSettings:
        own = self.queues.get(queue, QueueSettings())
        merged = {key: getattr(own, key) or getattr(self, key) for key in QueueSettings.__struct_fields__}
        merged |= {"enabled": self.enabled and own.enabled, "submit_args": self.submit_args + own.submit_args}
        return QueueSettings(**merged)

    def for_job(self, queue: str, needs: Needs) -> QueueSettings:
        settings = self.for_queue(queue)
        return replace(
            settings,
            account=needs.account_at(self.title) or settings.account,
            qos=needs.qos_at(self.title) or settings.qos,
            submit_args=settings.submit_args + needs.submit_args,
        )
