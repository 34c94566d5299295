"""Read what a JSDL job asks of a site: its Resources, and the limits and accounts of its application."""

from msgspec.structs import replace

from broker.formats.jsdl.processors import Processors
from broker.formats.jsdl.ranges import UNBOUNDED, Range, read_range
from broker.formats.reading import MAX_BYTES
from broker.formats.xml_report import MAX_COUNT, Node, Report
from broker.model.resources import Needs, Resources
from broker.model.spec import JobSpec, Limit
from broker.model.units import MIB, format_duration

LIMITS = {
    "FileSizeLimit": Limit.FILE_SIZE,
    "CoreDumpLimit": Limit.CORE_SIZE,
    "DataSegmentLimit": Limit.DATA_SIZE,
    "LockedMemoryLimit": Limit.LOCKED_MEMORY,
    "OpenDescriptorsLimit": Limit.OPEN_FILES,
    "StackSizeLimit": Limit.STACK_SIZE,
    "CPUTimeLimit": Limit.CPU_TIME,
    "ProcessCountLimit": Limit.PROCESSES,
    "VirtualMemoryLimit": Limit.VIRTUAL_MEMORY,
}
_SYSTEMS = """LINUX MACOS FreeBSD NetBSD OpenBSD Solaris SunOS AIX HPUX IRIX WINNT Windows_2000 Windows_XP
    ASERIES ATTUNIX BeOS BS2000 BSDUNIX Caldera_Open_UNIX DC_OS DECNT Dedicated DGUX EPOC GNU_Hurd HP_MPE
    Inferno Interactive_UNIX IxWorks JavaVM Lynx MACH_Kernel MiNT MSDOS MVS NCR3000 NetWare NextStep OS400
    OS9 OS_2 OS_390 OSF OpenVMS PalmPilot QNX Reliant_UNIX Rhapsody SCO_OpenServer SCO_UnixWare Sequent
    TandemNSK TandemNT TPF Tru64_UNIX U6000 VM VSE VxWorks WIN3x WIN95 WIN98 WINCE Windows_R_Me XENIX z_OS"""
_UNAMES = {"MACOS": "darwin", "Solaris": "sunos", "HPUX": "hp-ux", "GNU_Hurd": "gnu", "Tru64_UNIX": "osf1"}
SYSTEMS = {name: _UNAMES.get(name, name.lower()) for name in _SYSTEMS.split()}
_NO_SYSTEM = ("Unknown", "Not_Applicable", "other")
ARCHITECTURES = {"x86_64": "x86_64", "x86_32": "x86", "ia64": "ia64"}
_FAMILIES = {
    "x86": ("x86", "x86_64"),
    "arm": ("arm*", "aarch64"),
    "powerpc": ("ppc*", "powerpc*"),
    "sparc": ("sparc*", "sun4*"),
    "mips": ("mips*",),
    "parisc": ("parisc*",),
}


class Requirements:
    def __init__(self, report: Report, resources: Node, process: Node) -> None:
        self._report = report
        self._resources = resources
        self._process = process
        self._clauses: list[str] = []

    def apply(self, spec: JobSpec) -> JobSpec:
        processors, env = Processors(self._report, self._resources), spec.env
        if self._process.name == "SPMDApplication":
            resources, threads = processors.parallel(self._process)
            env = {"OMP_NUM_THREADS": str(threads)} | env if threads else env
        else:
            resources = processors.plain()
        limits = self._limits()
        exclusive = self._resources.one("ExclusiveExecution")
        resources = replace(
            resources,
            memory_per_node=self._amount(self._resources, "IndividualPhysicalMemory"),
            exclusive=exclusive is not None and self._report.boolean(exclusive),
        )
        resources = replace(
            resources, memory_total=self._memory_total(resources), walltime_s=self._times(resources, limits)
        )
        return replace(
            spec, env=env, resources=resources, limits=limits, needs=self._needs(spec.needs, resources)
        )

    def _limits(self) -> dict[Limit, int]:
        for node in self._process.all("PipeSizeLimit", "ThreadCountLimit"):
            self._report.refuse(
                node, f"{node.name} cannot be set for a job; remove it if the job can do without"
            )
        return {
            LIMITS[node.name]: self._report.whole(node, 0, UNBOUNDED - 1)
            for node in self._process.all(*LIMITS)
        }

    def _amount(self, parent: Node, name: str, most: int = MAX_BYTES) -> int | None:
        wanted = read_range(self._report, parent, name)
        if wanted and (wanted.amount or 0) > most:
            self._report.refuse(wanted.node, f"{name} may be at most {most}; ask for less")
        if wanted and not wanted.amount:
            self._report.use(wanted.node, "any amount will do")
        return wanted.amount if wanted else None

    def _memory_total(self, resources: Resources) -> int | None:
        total = self._amount(self._resources, "TotalPhysicalMemory")
        node = self._process.one("MemoryLimit")
        if node is None:
            return total
        limit = self._report.whole(node, 1, MAX_BYTES)
        if limit < (replace(resources, memory_total=total).total_memory or 0):
            self._report.refuse(
                node, "MemoryLimit is below the memory that Resources asks for; make them agree"
            )
        return limit

    def _times(self, resources: Resources, limits: dict[Limit, int]) -> int | None:
        """Return the wall time, and put the most CPU time that is allowed into `limits`."""
        limit = self._process.one("WallTimeLimit")
        stated = [
            self._report.whole(limit, 1, MAX_COUNT) if limit else None,
            self._amount(self._resources, "WallclockTime", MAX_COUNT),
        ]
        walltime = min(filter(None, stated), default=None)
        cpus = resources.total_cpus or 1
        sharing = {"IndividualCPUTime": -(-cpus // (resources.node_count or 1)), "TotalCPUTime": cpus}
        implied = []
        for name, cpus in sharing.items():
            wanted = read_range(self._report, self._resources, name)
            if wanted and wanted.ceiling is not None:
                limits[Limit.CPU_TIME] = min(wanted.ceiling, limits.get(Limit.CPU_TIME, UNBOUNDED))
            if wanted and wanted.floor:
                seconds = -(-wanted.floor // cpus)
                implied.append(seconds)
                self._check_walltime(wanted.node, seconds, walltime)
        return walltime or max(implied, default=None)

    def _check_walltime(self, node: Node, needed: int, walltime: int | None) -> None:
        takes = f"{node.name} takes {format_duration(needed)} of wall time"
        if walltime is None:
            self._report.warn(node, f"{takes}, which the job gets; add a WallTimeLimit if it needs longer")
        elif walltime < needed:
            self._report.refuse(node, f"{takes}, more than the job's limit; raise that or ask for less")

    def _needs(self, needs: Needs, resources: Resources) -> Needs:
        os, arch = self._system(), self._architecture()
        self._capacities(resources.node_count or 1)
        if speed := read_range(self._report, self._resources, "IndividualCPUSpeed"):
            self._require(speed.node, *_within("cpu_mhz", speed, 10**6))
        for name, fact in (("UserName", "user"), ("GroupName", "group")):
            if node := self._report.filled(self._process, name):
                self._require(node, f"{fact} == {self._report.literal(node)}")
        return replace(
            needs, hosts=self._hosts(), os=os, arch=arch, requires=" && ".join(self._clauses) or None
        )

    def _hosts(self) -> tuple[str, ...]:
        nodes = self._resources.part("CandidateHosts").all("HostName")
        for node in nodes:
            if not node.word:
                self._report.ignore(node, "it is empty", warn=True)
        return tuple(node.word for node in nodes if node.word)

    def _system(self) -> str | None:
        system = self._resources.part("OperatingSystem")
        if version := self._report.filled(system, "OperatingSystemVersion"):
            self._require(
                version, *(f"os_version == {self._report.literal(version, end)}" for end in ("", "[.-]*"))
            )
        node = system.part("OperatingSystemType").one("OperatingSystemName")
        if node is None:
            return None
        name = self._report.choice(node, (*SYSTEMS, *_NO_SYSTEM))
        if name in _NO_SYSTEM:
            self._report.ignore(node, f"{name} names no system", warn=True)
        return SYSTEMS.get(name)

    def _architecture(self) -> str | None:
        node = self._resources.part("CPUArchitecture").one("CPUArchitectureName")
        if node is None:
            return None
        name = self._report.choice(node, (*ARCHITECTURES, *_FAMILIES, "other"))
        if name == "other":
            self._report.ignore(node, "other names no architecture; name one with broker:Arch", warn=True)
        self._require(node, *(f'arch == "{member}"' for member in _FAMILIES.get(name, ())))
        return ARCHITECTURES.get(name)

    def _capacities(self, nodes: int) -> None:
        """No batch system reserves these amounts, so they become minimums that a machine must have."""
        wanted = [
            (self._resources, "IndividualNetworkBandwidth", "network_mbps", 10**6),
            (self._resources, "IndividualVirtualMemory", "virtual_memory_mb", MIB),
            (self._resources, "TotalVirtualMemory", "virtual_memory_mb", MIB * nodes),
            (self._resources, "IndividualDiskSpace", "disk_mb", MIB),
            (self._resources, "TotalDiskSpace", "disk_mb", MIB * nodes),
            *((each, "DiskSpace", "disk_mb", MIB) for each in self._resources.all("FileSystem")),
        ]
        for parent, name, fact, unit in wanted:
            if amount := self._amount(parent, name):
                self._require(parent.part(name), f"{fact} >= {-(-amount // unit)}")

    def _require(self, node: Node, *alternatives: str) -> None:
        if alternatives:
            clause = " || ".join(alternatives)
            self._clauses.append(f"({clause})" if len(alternatives) > 1 else clause)
            self._report.use(node, f"requires {clause}")


def _within(fact: str, allowed: Range, unit: int) -> list[str]:
    """Return one condition for each span, or none if every value is allowed."""
    alternatives = []
    for low, high in allowed.spans:
        bounds = [f"{fact} >= {low / unit:.15g}"] if low else []
        bounds += [f"{fact} <= {high / unit:.15g}"] if high < UNBOUNDED else []
        alternatives.append(" && ".join(bounds))
    return alternatives if all(alternatives) else []
