import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from broker.matching.expressions import MAX_LENGTH, MAX_NESTING, parse_expression
from broker.matching.facts import _OF_MACHINE, _SYNONYMS, CHANGING_FACTS, QueueFacts
from broker.model.errors import InvalidError
from broker.model.inventory import Machine, Machines, MachineState, Queue
from broker.model.sites import SiteSettings
from broker.model.units import GIB

SITE = SiteSettings(
    name="alpha",
    host=("login.alpha.example.org",),
    attributes={"CPU_MHZ": 2600, "disk_mb": 9000, "tmp": "2T"},
)
NODE = Machine(
    name="n1",
    cpus=16,
    free_cpus=4,
    memory_bytes=64 * GIB,
    free_memory_bytes=8 * GIB,
    gpus={"a100": 2},
    free_gpus=1,
    features=("AVX512", "ib"),
    arch="x86_64",
    os="linux",
    os_version="5.10.0",
    load=1.5,
)
BROKEN = Machine(name="n2", cpus=8, free_cpus=8, state=MachineState.DOWN)
QUEUE = Queue(name="long", machines=("n1", "n2"), max_walltime_s=7200)


def facts_for(site, scheduler, queue, machine, members):
    """Return all the facts of one machine."""
    facts = QueueFacts(site, scheduler, queue, Machines(members))
    names = {*_OF_MACHINE, *_SYNONYMS, *facts._common, *map(str.lower, (*site.attributes, *machine.features))}
    return facts.evaluate(dict, names, Machines([machine]))[0]


FACTS = facts_for(SITE, "gridengine", QUEUE, NODE, [NODE, BROKEN])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cpus >= 16 && memory_mb >= 48G", True),
        ("memory > 64GiB", False),
        ("memory == 65536", True),
        ("tmp > 1.5T", True),
        ("CPUS = 16 AND NOT gpus == 0", True),
        ("free_cpus / cpus >= .25", True),
        ('HOSTNAME = "*.example.org" & OS_NAME = "Linux";', True),
        ('LRMS_NAME != "*sge*"', False),
        ("arch == 'amd64' && 'AMD64' = ARCH", True),
        ('ARCH = "i686"', False),
        ('os_version >= "5.9"', True),
        ("avx512 and not sse9", True),
        ("ib == true", True),
        ('gpu_type == "a100"', True),
        ("CPU_MHZ > 1000 & FREE_DISK_MB = 9000 & CPU_FREE = 25 & QUEUE_MAXTIME = 120", True),
        ("QUEUE_NODECOUNT = 24 & QUEUE_FREENODECOUNT = 4", True),
        ("missing == 1", False),
        ("missing != 1", False),
        ("virtual_memory_mb + 1 > 0", False),
        ("! missing = 1", True),
        ("site > 3", False),
        ("true || false && false", True),
        ("true | false & false", False),
        ("false & false || true", True),
    ],
)
def test_requirements(text, expected):
    assert parse_expression(text).holds(FACTS) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(CPU_MHZ * 2) + FREE_MEM_MB;", 5200 + 8192),
        ("-load - -1", -0.5),
        ("10 - 4 - 3", 3),
        ('100 * (site == "alpha") + 1e-1', 100.1),
        ("cpus / (gpus - 2)", 0),
        ("missing + 5", 0),
        ("site", 0),
        ("1e308 * 1e308", 0),
    ],
)
def test_ranks(text, expected):
    assert parse_expression(text).score(FACTS) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1 .* found the end"),
        ("cpus >", "column 7 "),
        ("cpus 4", "column 6 .* an operator"),
        ("(cpus > 4", r"column 10 .*'\)'"),
        ('site == "alpha', "column 9 .* never closed"),
        ("memory > 4X", "column 10 .* size"),
        ("1 < cpus < 4", "column 10 .* chained"),
        ("cpus > 4 @", "column 10 "),
        ("cpus and or", "column 10 "),
        ("(" * 99 + "1" + ")" * 99, "nested"),
        ("!" * 99 + "1", "nested"),
        ("-" * 99 + "1", "nested"),
        ("1" * (MAX_LENGTH + 1), "at most"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_place(text, message):
    with pytest.raises(InvalidError, match=message):
        parse_expression(text)


def test_all_that_is_within_the_limits_evaluates():
    assert parse_expression("+".join(["1"] * 8000)).score({}) == 8000
    assert parse_expression("0|1&" * 4000 + "1").holds({})
    assert parse_expression("(1+" * MAX_NESTING + "1" + ")" * MAX_NESTING).score({}) == MAX_NESTING + 1


def test_names_are_the_variables_read():
    assert parse_expression('CPUS > 2 or not Site == "queue" and true').names == {"cpus", "site"}


def test_changing_facts_are_exactly_those_that_load_changes():
    busy = replace(NODE, free_cpus=0, free_memory_bytes=0, free_gpus=0, load=9.0)
    queue = replace(QUEUE, pending_jobs=3, pending_cpus=9, closed="drained")
    later = facts_for(SITE, "gridengine", queue, busy, [busy, BROKEN])
    assert {name for name in FACTS if FACTS[name] != later[name]} == CHANGING_FACTS


def test_attributes_overrule_the_inventory_under_every_name():
    site = replace(SITE, attributes={"memory_mb": 5, "OS_NAME": "Plan9"})
    facts = facts_for(site, "slurm", QUEUE, NODE, [NODE])
    assert (facts["memory_mb"], facts["size_mem_mb"], facts["os_name"]) == (5, 5, "Plan9")


def test_agrees_with_python_on_random_expressions():
    chance = random.Random(1)

    def number(depth):
        if depth == 0:
            return chance.choice(["a", "b", "3", "7"])
        return chance.choice(["{} + {}", "{} - {}", "{} * {}", "-({} + {})"]).format(
            number(depth - 1), number(chance.randrange(depth))
        )

    def condition(depth):
        if depth == 0:
            return f"{number(2)} {chance.choice(['<', '<=', '==', '!=', '>', '>='])} {number(1)}"
        return chance.choice(["{} and {}", "{} or {}", "not {} and {}", "({} or {})"]).format(
            condition(depth - 1), condition(chance.randrange(depth))
        )

    for _ in range(300):
        text, facts = condition(3), {"a": chance.randint(-5, 5), "b": chance.randint(-5, 5)}
        assert parse_expression(text).holds(facts) == eval(text, {}, facts), text


PIECES = [*"()!&|=<>+-*/;\"' ", "cpus", "site", "arch", "0", "1e308", "4G", '"[z-a"', "'²'", "é", "and"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_any_text_is_refused_with_a_column_or_scores(text):
    try:
        expression = parse_expression(text)
    except InvalidError as error:
        assert str(error).startswith("column ")
    else:
        assert math.isfinite(expression.score(FACTS))


@pytest.mark.parametrize("name", sorted({*_OF_MACHINE, *_SYNONYMS, "avx2"}))
def test_machines_that_differ_in_one_respect_each_get_their_own_facts(name):
    changes = {"name": "n9", "cpus": 99, "free_cpus": 0, "memory_bytes": GIB, "free_memory_bytes": GIB}
    changes |= {"gpus": {"k80": 9}, "free_gpus": 9, "features": (), "arch": "riscv", "os": "plan9"}
    changes |= {"os_version": "9", "sockets": 9, "cores_per_socket": 9, "threads_per_core": 9, "load": 9}
    machines = Machines([NODE, *(replace(NODE, **{field: value}) for field, value in changes.items())])
    facts = QueueFacts(SITE, "slurm", QUEUE, machines)
    alone = [facts.evaluate(dict, [name], Machines([each]))[0] for each in machines]
    assert facts.evaluate(dict, [name], machines) == alone
