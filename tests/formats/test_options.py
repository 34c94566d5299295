import random
import shlex
from datetime import datetime

import pytest

from broker.formats.options import OPTIONS, OptionContext, apply_options, parse_options
from broker.formats.sweeps import TABLE_KEYS
from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import Array, Dependency, Input, JobSpec, Notice, Output, Stream, Workplace
from broker.model.validation import validate

NOW = datetime(2030, 1, 15, 12).timestamp()
FILES = {"a[1].txt": b"", "rows.tsv": b"x\ty\n1\t2\n3\t4\n"}
HERE = OptionContext(now=NOW, environ={"MINE": "yes"}, exists=FILES.__contains__, read=FILES.__getitem__)
PLAIN = JobSpec(("work",))


def applied(line, spec=PLAIN, **settings):
    return apply_options(spec, parse_options(shlex.split(line)), HERE, **settings)


@pytest.mark.parametrize(
    ("line", "tasks", "cpus_per_task", "nodes"),
    [
        ("--cpus 8", 1, 8, 1),
        ("--cpus 8 --nodes 2", 2, 4, 2),
        ("--cpus 8 --cpus-per-task 1", 8, 1, None),
        ("--cpus 8 --tasks 4", 4, 2, None),
        ("--cpus 8 --tasks-per-node 2 --cpus-per-task 2", 4, 2, 2),
        ("--cpus 12 --nodes 2 --tasks-per-node 3", 6, 2, 2),
        ("--nodes 2 --tasks-per-node 4", 8, None, 2),
    ],
)
def test_layout(line, tasks, cpus_per_task, nodes):
    asked = applied(line).resources
    assert (asked.task_count, asked.cpus_per_task, asked.node_count) == (tasks, cpus_per_task, nodes)


def test_a_total_is_either_met_or_refused():
    draw = random.Random(1)
    accepted = 0
    for _ in range(300):
        cpus = draw.choice([4, 6, 8, 12])
        names = draw.sample(["nodes", "tasks", "tasks-per-node", "cpus-per-task"], draw.randint(1, 3))
        figures = {name: draw.randint(1, 4) for name in names}
        try:
            spec = applied(f"--cpus {cpus} " + " ".join(f"--{name} {n}" for name, n in figures.items()))
        except InvalidError as error:
            assert "does not agree" in str(error)
            continue
        accepted += 1
        validate(spec)
        assert spec.resources.total_cpus == cpus
        assert all(getattr(spec.resources, name.replace("-", "_")) == n for name, n in figures.items())
    assert 50 < accepted < 250


@pytest.mark.parametrize(
    ("in_file", "line", "expected"),
    [
        (Resources(nodes=2, tasks=8, tasks_per_node=4), "--nodes 4", Resources(nodes=4, tasks_per_node=4)),
        (Resources(tasks=8), "--nodes 4", Resources(nodes=4, tasks=8)),
        (Resources(tasks=2), "--nodes 4", Resources(nodes=4)),
        (Resources(nodes=2, tasks_per_node=4), "--tasks 16", Resources(tasks=16, tasks_per_node=4)),
        (Resources(nodes=2, tasks=8, walltime_s=60), "--cpus 4", Resources(cpus_per_task=4, walltime_s=60)),
        (Resources(memory_total=2**40), "--mem 1G", Resources(memory_per_node=2**30)),
        (Resources(gpus_per_node=1, gpu_type="k80"), "--gpus 2", Resources(gpus_per_node=2)),
        (Resources(gpus_per_node=1, gpu_type="k80"), "--gpus 0", Resources()),
        (
            Resources(),
            "--gpus a100:2 --time 2h",
            Resources(gpus_per_node=2, gpu_type="a100", walltime_s=7200),
        ),
    ],
)
def test_options_win_over_the_file(in_file, line, expected):
    assert applied(line, JobSpec(("work",), resources=in_file)).resources == expected


@pytest.mark.parametrize(
    ("program", "line", "batch_script", "launch"),
    [
        ("work", "--cpus 8", False, False),
        ("work", "--nodes 2", False, True),
        ("work", "--nodes 2 --no-launcher", False, False),
        ("/opt/bin/mpirun", "--nodes 2", False, False),
        ("./job.sh", "--nodes 2", True, False),
        ("./job.sh", "--nodes 2 --launcher", True, True),
    ],
)
def test_several_tasks_go_through_the_launcher(program, line, batch_script, launch):
    assert applied(line, JobSpec((program,)), batch_script=batch_script).launch is launch


def test_needs():
    spec = applied(
        "--site a,b --site c --queue long --host n1 --arch AMD64 --software gromacs --account p --qos fast"
        " --reservation r --submit-arg --nice=5 --requires 'cpus > 2' --rank -load",
        JobSpec(("work",), needs=Needs(sites=("old",), submit_args=("-x",))),
    )
    assert spec.needs == Needs(
        sites=("a", "b", "c"),
        queue="long",
        hosts=("n1",),
        arch="x86_64",
        software=("gromacs",),
        requires="cpus > 2",
        rank="-load",
        account="p",
        qos="fast",
        reservation="r",
        submit_args=("-x", "--nice=5"),
    )


def test_a_path_is_a_pattern_only_when_nothing_has_that_name():
    spec = applied("--in '*.csv' --in 'a[1].txt' --in 'https://example.org/x?y=1' --out 'plots/*' --out log")
    assert spec.inputs == (
        Input("*.csv", is_pattern=True),
        Input("a[1].txt"),
        Input("https://example.org/x?y=1"),
    )
    assert spec.outputs == (Output("plots/*", is_pattern=True), Output("log"))


def test_streams_variables_and_workplace():
    joined = JobSpec(("work",), join_streams=True, env={"A": "file", "B": "file"})
    spec = applied("--stderr e --env A=x=y --env MINE --env EMPTY= --site-dir runs/1", joined)
    assert (spec.join_streams, spec.stderr) == (False, Stream("e"))
    assert spec.env == {"A": "x=y", "B": "file", "MINE": "yes", "EMPTY": ""}
    assert (spec.workplace, spec.workdir) == (Workplace.SITE_DIR, "runs/1")


def test_arrays_and_dependencies():
    spec = applied("--array 1-9:4%2 --after 1,2 --after-any 3 --after-each 4 --mail me@example.org")
    assert spec.array == Array(Indices.of([1, 5, 9]), throttle=2)
    assert spec.after == (
        Dependency("1"),
        Dependency("2"),
        Dependency("3", any_end=True),
        Dependency("4", by_index=True),
    )
    assert spec.notice == Notice(("me@example.org",))
    assert applied("--each rows.tsv%1").array == Array(
        Indices.span(1, 2), throttle=1, columns=("x", "y"), rows=(("1", "2"), ("3", "4"))
    )


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("+2h", NOW + 7200),
        ("now+90m", NOW + 5400),
        ("18:00", NOW + 6 * 3600),
        ("9:30", NOW + 21.5 * 3600),
        ("2030-01-16T12:00", NOW + 86400),
        ("2030-01-01T00:00Z", 1893456000),
    ],
)
def test_times(typed, expected):
    assert applied(f"--begin {typed}").begin == expected


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--frobnicate", "--frobnicate"),
        ("--cpu 2", "--cpu"),
        ("--cpus", "expected one argument"),
        ("--cpus 0", "--cpus: '0' is not a whole number"),
        ("--cpus 7 --nodes 2", "does not agree with --nodes 2"),
        ("--mem 4", "--mem: '4' is not a size"),
        ("--time 30", "--time: '30' is not a duration"),
        ("--gpus a100:many", "--gpus: 'many'"),
        ("--array 1-1000000000", "at most 1,000,000"),
        ("--array 1-3 --each rows.tsv", "contradict"),
        ("--in-place --site-dir x", "--in-place and --site-dir"),
        ("--env 1A=b", "--env: '1A'"),
        ("--env UNSET", "UNSET is not set"),
        ("--deadline 25:00", "--deadline: '25:00' is not a time"),
    ],
)
def test_refusals_name_the_option(line, said):
    with pytest.raises(InvalidError) as refusal:
        applied(line)
    assert said in str(refusal.value)


def test_no_option_is_without_effect():
    launched = JobSpec(("work",), launch=True)
    values = {"--mem": "1G", "--time": "1h", "--begin": "1h", "--deadline": "1h"}
    values |= {"--each": "rows.tsv", "--env": "A=b", "--signal": "USR1"}
    values |= {"--grid": "x=1,2", "--label": "a=b"}
    for option in (option for group in OPTIONS.values() for option in group):
        if option.key in ("portable", *TABLE_KEYS):  # These are for the readers of files.
            continue
        before = {"--no-launcher": launched, "--grid": JobSpec(("work", "{x}"))}.get(option.flag, PLAIN)
        line = f"{option.flag} {values.get(option.flag, '2') if option.metavar else ''}"
        assert applied(line, before) != before, option.flag


def test_any_words_give_a_job_or_a_refusal():
    draw = random.Random(2)
    flags = [option.flag for group in OPTIONS.values() for option in group if option.flag != "--each"]
    values = [
        "",
        " ",
        "0",
        "-1",
        "2",
        "1G",
        "1h",
        ":",
        "%",
        ",",
        "=",
        "a:b",
        "9" * 30,
        "é",
        "0001-01-01",
        "--",
    ]
    outcomes = set()
    for _ in range(400):
        try:
            spec = apply_options(PLAIN, parse_options([f"{draw.choice(flags)}={draw.choice(values)}"]), HERE)
            outcomes.add(type(spec))
        except InvalidError:
            outcomes.add(InvalidError)
    assert outcomes == {JobSpec, InvalidError}


def test_a_queue_without_a_site_holds_for_the_other_sites():
    needs = applied("--queue a --queue b --queue alpha/c", JobSpec((), needs=Needs(queue="old"))).needs
    assert (needs.queues_at("alpha"), needs.queues_at("beta")) == (["c"], ["a", "b"])
    assert applied("--queue a --queue a").needs == Needs(queue="a")
    assert applied("--queue alpha/a").needs == Needs(queue="alpha/a")


@pytest.mark.parametrize(
    ("values", "at_alpha", "at_beta"),
    [
        (["alpha/p"], "p", "script's"),
        (["alpha/p", "q"], "p", "q"),
        (["beta/q", "alpha/p", "alpha/p"], "p", "q"),
        (["alpha/dept/p"], "dept/p", "script's"),
        (["*/alpha/p"], "alpha/p", "alpha/p"),
        (["/vo/group"], "/vo/group", "/vo/group"),
    ],
)
def test_an_account_or_qos_holds_for_its_site(values, at_alpha, at_beta):
    line = " ".join(f"--account '{each}' --qos '{each}'" for each in values)
    needs = applied(line, JobSpec((), needs=Needs(account="script's", qos="script's"))).needs
    assert (needs.account_at("alpha"), needs.account_at("beta")) == (at_alpha, at_beta)
    assert (needs.qos_at("alpha"), needs.qos_at("beta")) == (at_alpha, at_beta)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--qos alpha/a --qos alpha/b", "several times for alpha"),
        ("--account alpha/", "no value after the site"),
        ("--queue alpha/", "names no queue"),
    ],
)
def test_a_bad_value_for_a_site_is_refused(line, complaint):
    with pytest.raises(InvalidError, match=complaint):
        applied(line)


@pytest.mark.parametrize("line", ["--account a --account b", "--mem 1G --mem 2G", "--array 1-2 --array 3"])
def test_a_second_value_is_never_dropped(line):
    with pytest.raises(InvalidError, match=f"{line.split()[0]} is given several times"):
        applied(line)
    assert applied("--mem 1G --mem 1024M") == applied("--mem 1G")
