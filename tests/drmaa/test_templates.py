"""What templates and native specifications turn into."""

from datetime import datetime
from functools import reduce

import pytest

from broker.daemon.api.drmaa.fields import DrmaaCaller
from broker.daemon.api.drmaa.templates import describe
from broker.model.errors import BrokerError
from broker.model.indices import Indices
from broker.model.spec import Notice, Stream, Workplace
from broker.model.units import GIB, MIB

NOW = datetime.fromisoformat("2030-01-15T12:00Z").timestamp()


def spec_of(indices=None, environ=("PATH=/mine", "TZ=Europe/Berlin"), **attributes):
    template = {
        f"drmaa_{name}": value if name.startswith("v_") else [value]
        for name, value in {"remote_command": "work", **attributes}.items()
    }
    caller = DrmaaCaller("/project/run", "/home/me", [each.encode() for each in environ])
    return describe(template, caller, indices, {"big": "--mem 8G --cpus 4 --name big"}, NOW)


def field(spec, path):
    return reduce(getattr, path.split("."), spec)


HOUR_AND_FOUR_CPUS = {"resources.walltime_s": 3600, "resources.total_cpus": 4}


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        ("--time 1h --cpus 4", HOUR_AND_FOUR_CPUS),
        ("-l h_rt=1:00:00 -pe smp 4", HOUR_AND_FOUR_CPUS),
        ("--time=60 --cpus-per-task=4", HOUR_AND_FOUR_CPUS),
        ("-t 60 -c 4", HOUR_AND_FOUR_CPUS),
        ("-l walltime=1:00:00,nodes=1:ppn=4", HOUR_AND_FOUR_CPUS),
        ("-W 1:00 -n 4", HOUR_AND_FOUR_CPUS),
        ("--site a -l h_rt=3600 --cpus 4", HOUR_AND_FOUR_CPUS | {"needs.sites": ("a",)}),
        ("--nodes=1 --ntasks=4 --mem=4000", {"resources.memory_per_node": 4000 * MIB, "launch": False}),
        ("--tasks 4", {"launch": False}),
        ("--tasks 4 --launcher", {"launch": True}),
        ("-N 2", {"resources.nodes": 2, "name": ""}),
        ("-N align", {"name": "align"}),
        ("--dialect gridengine -N 2", {"name": "2"}),
        ("-p short", {"needs.queue": "short"}),
        ("-p -5", {"priority": -5}),
        ("-q long", {"needs.queue": "long"}),
        ("-q long -A lab", {"needs.queue": "long", "needs.account": "lab"}),
        ("-p short -q high -A lab", {"needs.queue": "short", "needs.qos": "high", "needs.account": "lab"}),
        ("-n 4 -q long", {"needs.queue": "long", "resources.total_cpus": 4}),
        ("-R 'rusage[mem=2G]'", {"resources.total_memory": 2 * GIB}),
        ("-shell yes -l mem_free=1G", {"command": ("/bin/sh", "-c", "work"), "resources.total_memory": GIB}),
        ("-V", {"env": {"PATH": "/mine", "TZ": "Europe/Berlin"}}),
        ("--software gromacs", {"env": {}}),
        ("--staged", {"workplace": Workplace.STAGED, "stdout": None, "env": {}}),
        ("--site-dir /scratch", {"workplace": Workplace.SITE_DIR, "workdir": "/scratch"}),
        ("\r\n  --hold\r\n", {"hold": True}),
    ],
)
def test_a_native_specification_is_translated_for_any_site(native, expected):
    spec = spec_of(native_specification=native)
    assert {path: field(spec, path) for path in expected} == expected
    assert (spec.needs.schedulers, spec.needs.submit_args) == ((), ())


@pytest.mark.parametrize(
    ("native", "words"),
    [
        ("--portable --frobnicate=1", "--frobnicate"),
        ("--portable -l h_rt=60,fancy=1", "-l fancy"),
        ("-c 4 -p", "-p"),
        ("-l h_rt=60 -pe smp", "-pe lacks"),
        ("--portable -l h_rt=60 -frobnicate", "-frobnicate"),
        ("--cpus many", "--cpus"),
        ("--time soon", "--time"),
        ("--name 'open", "quotes"),
        ("stray", "stray"),
        ("--array 1-5", "bulk job"),
        ("--staged --in-place", "keep one"),
        ("--dialect condor -n 1", "condor"),
        ("-V " * 10_000, "16,384"),
    ],
    ids=lambda value: value[:30],
)
def test_an_option_that_is_not_understood_is_named(native, words):
    with pytest.raises(BrokerError, match="the native specification") as refusal:
        spec_of(native_specification=native)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("native", "schedulers", "words"),
    [
        ("--mem=100 --frobnicate=1", ("slurm",), ("--frobnicate=1",)),
        ("--cpus 2 --licenses 'a b'", ("slurm",), ("--licenses", "a b")),
        ("-l h_rt=60,fancy=1", ("gridengine",), ("-l", "fancy=1")),
        ("-l walltime=60,fancy=1", ("pbs", "torque"), ("-l", "fancy=1")),
        ("-W 1:00 -alloc_flags smt4", ("lsf",), ("-alloc_flags", "smt4")),
    ],
)
def test_an_unknown_option_goes_to_its_kind_of_scheduler(native, schedulers, words):
    needs = spec_of(native_specification=native).needs
    assert (needs.schedulers, needs.submit_args) == (schedulers, words)


def test_attributes_override_the_native_specification_which_overrides_the_category():
    spec = spec_of(
        job_category="big", native_specification="--mem 2G -N native -cwd", job_name="own", wd="/w"
    )
    assert (spec.name, spec.workdir) == ("own", "/w")
    assert (spec.resources.memory_per_node, spec.resources.total_cpus) == (2 * GIB, 4)


def test_placeholders():
    spec = spec_of(
        Indices.span(1, 3),
        wd="$drmaa_hd_ph$/$drmaa_incr_ph$",
        v_argv=["{index}", "$drmaa_incr_ph$"],
        input_path="host:$drmaa_hd_ph$/in",
        output_path=":$drmaa_wd_ph$/$JOB_ID.$drmaa_incr_ph$",
        error_path="/logs/a:b",
    )
    assert (spec.workdir, spec.command) == ("/home/me/{broker.index}", ("work", "{index}", "{broker.index}"))
    assert spec.array.index_name is None
    assert spec.stdin == Stream("/home/me/in", at_site=True)
    assert spec.stdout == Stream("./{broker.array}.{broker.index}", at_site=True, append=True)
    assert spec.stderr.path == "/logs/a:b"


def test_a_stream_is_transferred_only_to_this_machine():
    with pytest.raises(BrokerError, match="elsewhere"):
        spec_of(transfer_files="o", output_path="elsewhere:out")


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("14:00", "2030-01-15T13:00Z"),
        ("09:30:15", "2030-01-16T08:30:15Z"),
        ("03 10:00", "2030-02-03T09:00Z"),
        ("07/01 10:00", "2030-07-01T08:00Z"),
        ("31/01/02 10:00 -03:30", "2031-01-02T13:30Z"),
        ("2030/01/20 10:00 -00:30", "2030-01-20T10:30Z"),
    ],
)
def test_a_partial_time_is_the_next_such_moment_in_the_callers_zone(text, moment):
    assert spec_of(start_time=text).begin == datetime.fromisoformat(moment).timestamp()
    assert spec_of(deadline_time=text).deadline == datetime.fromisoformat(moment).timestamp()


def test_the_least_hard_limit_holds_and_a_soft_one_is_only_kept():
    spec = spec_of(wct_hlimit="2:00:00", duration_hlimit="90:00", wct_slimit="60")
    assert (spec.resources.walltime_s, spec.labels) == (5400, {"drmaa_wct_slimit": "60"})


def test_mail():
    assert spec_of(v_email=["a@example.org"]).notice == Notice(addresses=("a@example.org",))
    assert spec_of(v_email=["a@example.org"], block_email="1").notice is None


def test_variables_that_no_shell_can_set_are_listed():
    spec = spec_of(v_env=["PATH=/own", "BASH_FUNC_ml%%=() { :; }"])
    assert (spec.env, spec.labels) == ({"PATH": "/own"}, {"variables-left-out": "BASH_FUNC_ml%%"})
