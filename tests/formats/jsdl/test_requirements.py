import pytest

from broker.matching.expressions import parse_expression
from broker.model.spec import Limit
from tests.formats.jsdl_documents import (
    MPI,
    at_least,
    at_most,
    document,
    exact,
    job,
    posix,
    refusal,
    spmd,
)

EACH, TOTAL, HOSTS = "IndividualCPUCount", "TotalCPUCount", "TotalResourceCount"


def asking(resources, application=None):
    return job(f"{application or posix()}<Resources>{resources}</Resources>")


def layout(spec):
    asked = spec.resources
    return asked.nodes, asked.tasks, asked.tasks_per_node, asked.cpus_per_task


def counts(**given):
    return "".join(f"<m:{name}>{value}</m:{name}>" for name, value in given.items())


@pytest.mark.parametrize(
    ("value", "cpus", "memory"),
    [
        ("<Exact>4.0</Exact>", 4, 4),
        ("<Exact>1.6E1</Exact><Exact>8</Exact>", 8, 8),
        ('<Exact epsilon="1.5">4</Exact>', 3, 3),
        ("<LowerBoundedRange>2.5</LowerBoundedRange>", 3, 3),
        ('<LowerBoundedRange exclusiveBound="true">2</LowerBoundedRange>', 3, 3),
        ("<LowerBoundedRange>0</LowerBoundedRange>", 1, None),
        ('<UpperBoundedRange exclusiveBound="1">8</UpperBoundedRange>', 1, 7),
        ("<UpperBoundedRange>INF</UpperBoundedRange>", 1, None),
        ("<UpperBoundedRange>8</UpperBoundedRange><LowerBoundedRange>2</LowerBoundedRange>", 2, 2),
        ("<Range><LowerBound>6</LowerBound><UpperBound>INF</UpperBound></Range>", 6, 6),
        ("", None, None),
    ],
)
def test_the_amount_that_a_range_asks_for(value, cpus, memory):
    asked = asking(f"<{TOTAL}>{value}</{TOTAL}><TotalPhysicalMemory>{value}</TotalPhysicalMemory>").resources
    assert (asked.total_cpus, asked.total_memory) == (cpus, memory)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (exact(TOTAL, 8), (None, 8, None, None)),
        (exact(HOSTS, 3), (3, None, None, None)),
        (exact(EACH, 4), (1, None, 4, None)),
        (exact(EACH, 4) + exact(TOTAL, 12), (3, None, 4, None)),
        (exact(EACH, 4) + at_least(TOTAL, 10), (3, None, 4, None)),
        (at_most(EACH, 4) + exact(TOTAL, 8), (2, None, 4, None)),
        (at_least(EACH, 2) + exact(TOTAL, 16) + exact(HOSTS, 2), (2, None, 8, None)),
        (at_least(TOTAL, 1) + exact(HOSTS, 2), (2, 2, None, None)),
    ],
)
def test_the_three_counts_are_met_together(resources, expected):
    assert layout(asking(resources)) == expected


@pytest.mark.parametrize(
    ("processes", "resources", "expected", "threads"),
    [
        (counts(NumberOfProcesses=8), "", (None, 8, None, None), None),
        (counts(NumberOfProcesses=8, ProcessesPerHost=2, ThreadsPerProcess=3), "", (None, 8, 2, 3), "3"),
        (counts(NumberOfProcesses=8), exact(EACH, 4) + exact(HOSTS, 2), (2, 8, None, None), None),
        (counts(NumberOfProcesses=2), exact(EACH, 4) + exact(HOSTS, 2), (2, 2, None, 4), None),
        (counts(NumberOfProcesses=8), at_most(EACH, 4) + at_most(TOTAL, 8), (2, 8, None, None), None),
        (counts(NumberOfProcesses=3), exact(TOTAL, 8), (None, 3, None, 3), None),
        (counts(ProcessesPerHost=2), exact(HOSTS, 3), (3, 6, 2, None), None),
        (
            '<m:NumberOfProcesses actualtotalcpucount="true" xsi:nil="true"/>',
            exact(TOTAL, 6),
            (None, 6, None, None),
            None,
        ),
        (
            counts(NumberOfProcesses=2, ProcessesPerHost=1)
            + '<m:ThreadsPerProcess actualindividualcpucount="true" xsi:nil="true"/>',
            exact(EACH, 16),
            (None, 2, 1, 16),
            "16",
        ),
    ],
)
def test_spmd(processes, resources, expected, threads):
    spec = asking(resources, spmd(processes))
    assert (layout(spec), spec.env.get("OMP_NUM_THREADS"), spec.launch) == (expected, threads, True)


def test_a_particular_mpi_is_software():
    assert job(spmd("")).needs.software == ()
    assert job(spmd("", MPI.replace("MPI", "OpenMPI"))).needs.software == ("openmpi",)


@pytest.mark.parametrize(
    ("resources", "limit", "walltime"),
    [
        (at_most("IndividualCPUTime", 60), 60, None),
        (exact("IndividualCPUTime", 30.5), 31, 31),
        (at_least("TotalCPUTime", 600) + exact(TOTAL, 4), None, 150),
        ("<v:WallclockTime><UpperBoundedRange>90</UpperBoundedRange></v:WallclockTime>", None, 90),
    ],
)
def test_times(resources, limit, walltime):
    spec = asking(resources)
    assert (spec.limits.get(Limit.CPU_TIME), spec.resources.walltime_s) == (limit, walltime)


def test_a_memory_limit_is_what_the_job_is_given():
    assert job(posix("<p:MemoryLimit>4096</p:MemoryLimit>")).resources.total_memory == 4096


def arch(name):
    return f"<CPUArchitecture><CPUArchitectureName>{name}</CPUArchitectureName></CPUArchitecture>"


def version(text):
    return f"<OperatingSystem><OperatingSystemVersion>{text}</OperatingSystemVersion></OperatingSystem>"


@pytest.mark.parametrize(
    ("resources", "fact", "fitting", "unfit"),
    [
        (arch("x86"), "arch", ["x86", "x86_64"], ["aarch64"]),
        (arch("arm"), "arch", ["aarch64", "armv7l"], ["x86_64"]),
        (arch("powerpc"), "arch", ["ppc64le"], ["x86_64"]),
        (version("6.1"), "os_version", ["6.1", "6.1.0-13-amd64"], ["6.10.2", "5.6.1"]),
        (version("6*"), "os_version", ["6*"], ["6.1"]),
        (at_least("IndividualCPUSpeed", "2.5E9"), "cpu_mhz", [2500, 4000], [2499]),
        (
            '<IndividualCPUSpeed><UpperBoundedRange>1E9</UpperBoundedRange><Exact epsilon="1E8">3E9</Exact>'
            "</IndividualCPUSpeed>",
            "cpu_mhz",
            [1000, 2900, 3100],
            [1001, 3101],
        ),
        (exact("TotalDiskSpace", 2**30) + exact(HOSTS, 4), "disk_mb", [256, 9999], [255]),
    ],
)
def test_requirements_match_the_right_machines(resources, fact, fitting, unfit):
    requires = parse_expression(asking(resources).needs.requires)
    assert [value for value in fitting + unfit if requires.holds({fact: value})] == fitting
    assert not requires.holds({})


@pytest.mark.parametrize(
    ("application", "resources", "cause"),
    [
        (posix(), exact(TOTAL, 2.5), "no whole number"),
        (posix(), exact(TOTAL, 0), "no whole number"),
        (posix(), exact(TOTAL, "INF"), "no whole number"),
        (posix(), exact(TOTAL, "1E12"), "at most"),
        (posix(), exact("TotalPhysicalMemory", "4G"), "no unit"),
        (posix(), exact("TotalPhysicalMemory", "-4"), "no whole number"),
        (posix(), exact(EACH, 4) + exact(TOTAL, 6), "no layout"),
        (posix(), exact(TOTAL, 2) + exact(HOSTS, 3), "no layout"),
        (spmd(counts(NumberOfProcesses=8)), exact(TOTAL, 4), "no layout"),
        (spmd(counts(NumberOfProcesses=8, ProcessesPerHost=2)), exact(HOSTS, 2), "no layout"),
        (posix("<p:WallTimeLimit>10</p:WallTimeLimit>"), at_least("TotalCPUTime", 60), "more than the job's"),
        (posix("<p:MemoryLimit>10</p:MemoryLimit>"), at_least("TotalPhysicalMemory", 60), "is below"),
        (posix(), f"<{TOTAL}>{'<Exact>1</Exact>' * 101}</{TOTAL}>", "100 parts"),
        (posix(), arch("riscv"), "write one of"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(application, resources, cause):
    error = refusal(document(f"{application}<Resources>{resources}</Resources>"))
    assert error.line == 2 and cause in error.problem
