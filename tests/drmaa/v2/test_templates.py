from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

from broker import drmaa
from broker.config.settings import load_settings
from broker.daemon.api.drmaa.fields import DrmaaCaller
from broker.daemon.api.drmaa.v2.templates import describe
from broker.drmaa import HOME_DIR, INDEX, WORKING_DIR, Cpu, JobState, JobTemplate, Os, ResourceLimit
from broker.model.errors import InvalidError
from broker.model.spec import Notice
from tests.drmaa.v2.helpers import finish, sh

LATER = datetime(2099, 1, 1, tzinfo=UTC)

# Each attribute with a value, and where that must then show in the job's description.
EFFECTS = {
    "remote_command": (f"{HOME_DIR}/run", lambda spec: spec.command == ("/home/me/run",)),
    "args": ([INDEX, WORKING_DIR], lambda spec: spec.command[1:] == ("0", "/work")),
    "submit_as_hold": (True, lambda spec: spec.hold),
    "rerunnable": (True, lambda spec: spec.retries == 1),
    "job_environment": ({"A": "b=c"}, lambda spec: spec.env == {"A": "b=c"}),
    "working_directory": ("below", lambda spec: spec.workdir == "/work/below"),
    "job_category": ("big", lambda spec: spec.resources.total_cpus == 4),
    "email": (["me@example.org"], lambda spec: spec.notice.addresses == ("me@example.org",)),
    "email_on_started": (True, lambda spec: spec.notice == Notice((), True, False, False)),
    "email_on_terminated": (True, lambda spec: spec.notice == Notice((), False, True, True)),
    "job_name": ("fold", lambda spec: spec.name == "fold"),
    "input_path": ("in", lambda spec: spec.stdin.path == "in"),
    "output_path": (f"{WORKING_DIR}/out", lambda spec: spec.stdout.path == "/work/out"),
    "error_path": ("err", lambda spec: spec.stderr.path == "err"),
    "join_files": (True, lambda spec: spec.join_streams),
    "reservation_id": ("a/r1", lambda spec: (spec.needs.sites, spec.needs.reservation) == (("a",), "r1")),
    "queue_name": ("a/long", lambda spec: spec.needs.queue == "a/long"),
    "min_slots": (3, lambda spec: spec.resources.total_cpus == 3),
    "priority": (-1, lambda spec: spec.priority == -1),
    "candidate_machines": (["a/n1"], lambda spec: spec.needs.hosts == ("a/n1",)),
    "min_phys_memory": (2048, lambda spec: spec.resources.memory_per_node == 2 * 1024**2),
    "machine_os": (Os.MACOS, lambda spec: spec.needs.os == "darwin"),
    "machine_arch": (Cpu.ARM64, lambda spec: spec.needs.arch == "aarch64"),
    "start_time": (LATER, lambda spec: spec.begin == LATER.timestamp()),
    "deadline_time": (LATER, lambda spec: spec.deadline == LATER.timestamp()),
    "stage_in_files": ({"/a": "b"}, lambda spec: (spec.workplace, spec.inputs[0].name) == ("staged", "b")),
    "stage_out_files": ({"b": "/a"}, lambda spec: spec.outputs[0].target == "/a"),
    "resource_limits": (
        {ResourceLimit.WALLCLOCK_TIME: 60, ResourceLimit.STACK_SIZE: 8, ResourceLimit.CPU_TIME: 5},
        lambda spec: (spec.resources.walltime_s, spec.limits) == (60, {"stack-size": 8192, "cpu-time": 5}),
    ),
    "accounting_id": ("proj", lambda spec: spec.needs.account == "proj"),
    "native_specification": ("--qos low", lambda spec: spec.needs.qos == "low"),
}


def described(**attributes):
    settings = structs.replace(load_settings("/nonexistent"), categories={"big": "--cpus 4"}, hook=("true",))
    template = replace(JobTemplate("true"), **attributes)
    return describe(template, DrmaaCaller("/work", "/home/me", []), None, settings, now=0)


@pytest.mark.parametrize("name", [each.name for each in fields(JobTemplate) if each.name != "max_slots"])
def test_every_attribute_has_its_effect(name):
    value, shows_in = EFFECTS[name]
    assert shows_in(described(**{name: value}))


def test_max_slots_bounds_what_a_category_asks():
    assert described(job_category="big", max_slots=4).resources.total_cpus == 4
    with pytest.raises(InvalidError, match="maxSlots is 3, but the job needs 4"):
        described(job_category="big", max_slots=3)


@pytest.mark.parametrize(
    ("attributes", "error", "words"),
    [
        ({"remote_command": None}, drmaa.InvalidArgumentError, "names no program"),
        ({"args": "-l"}, drmaa.InvalidArgumentError, "args must be a list"),
        ({"args": [10]}, drmaa.InvalidArgumentError, "args takes str"),
        ({"args": ["a\0b"]}, drmaa.InvalidArgumentError, "NUL"),
        ({"args": ["\udcff"]}, drmaa.InvalidArgumentError, "not UTF-8"),
        ({"job_category": "breif"}, drmaa.InvalidArgumentError, "brief"),
        ({"min_slots": 0}, drmaa.InvalidArgumentError, "out of range"),
        ({"priority": 2**40}, drmaa.InvalidArgumentError, "out of range.*priority"),
        ({"min_phys_memory": -5}, drmaa.InvalidArgumentError, "out of range"),
        ({"resource_limits": {"MEMORY": 1}}, drmaa.InvalidArgumentError, "one of CORE_FILE_SIZE"),
        ({"machine_os": Os.OTHER_OS}, drmaa.InvalidArgumentError, "machineOS"),
        ({"deadline_time": datetime.fromtimestamp(0, UTC)}, drmaa.InvalidArgumentError, "passed"),
        ({"stage_in_files": {"absent": "a"}}, drmaa.InvalidArgumentError, "does not exist"),
        ({"stage_out_files": {"../a": "a"}}, drmaa.InvalidArgumentError, "outside"),
        ({"working_directory": WORKING_DIR}, drmaa.InvalidArgumentError, "workingDirectory"),
        ({"native_specification": "--portable --no-such"}, drmaa.InvalidArgumentError, "no-such"),
        ({"native_specification": "--no-such"}, drmaa.DeniedByDrmsError, "written for slurm"),
        ({"email_on_started": True}, drmaa.UnsupportedAttributeError, "hook"),
        ({"min_slots": 1000}, drmaa.DeniedByDrmsError, "fits no site"),
        ({"queue_name": "here/absent"}, drmaa.DeniedByDrmsError, "no queue absent"),
        ({"candidate_machines": ["here/absent"]}, drmaa.DeniedByDrmsError, "none of the hosts"),
    ],
)
def test_a_bad_template_is_refused(session, attributes, error, words):
    with pytest.raises(error, match=words):
        session.run_job(replace(JobTemplate("true"), **attributes))
    assert session.get_jobs() == []


@pytest.mark.parametrize("numbers", [(0, 2, 1), (3, 2, 1), (1, 2, 0), (1, 2, 1, -2), (1, 10**7, 1)])
def test_a_bad_range_is_refused(session, numbers):
    with pytest.raises(drmaa.InvalidArgumentError):
        session.run_bulk_jobs(sh("true"), *numbers)


def test_a_job_runs_in_place_with_its_streams_variables_and_limits(session, here, tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "below/in").write_text("input\n")
    template = sh(
        'cat; echo "$PWD $KIND $TEXT $BROKER_CPUS $(ulimit -n)"; echo oops >&2',
        working_directory=str(tmp_path / "below"),
        job_category="brief",
        job_environment={"TEXT": "$(id) 'é"},
        min_slots=2,
        resource_limits={ResourceLimit.OPEN_FILES: 99},
        input_path="in",
        output_path="out",
        error_path=f"{WORKING_DIR}/err",
        deadline_time=LATER,
    )
    job = session.run_job(template)
    assert finish(job).job_state is JobState.DONE
    assert here.read("below/out") == f"input\n{tmp_path}/below brief $(id) 'é 2 99\n"
    assert here.read("below/err") == "oops\n"
    assert job.get_template() == template


@pytest.mark.parametrize("directory", [None, "below"])
def test_files_are_staged_in_and_out(session, here, tmp_path, directory):
    (tmp_path / "below").mkdir()
    (tmp_path / "result.2").write_text("old")
    for index in (1, 2):
        (tmp_path / f"sample.{index}").write_text(f"sample {index}")
    template = sh(
        'tr a-z A-Z <"in$1" >"out$1"; pwd >>"out$1"',
        INDEX,
        working_directory=directory,
        stage_in_files={f"sample.{INDEX}": f"in{INDEX}"},
        stage_out_files={f"{WORKING_DIR}/out{INDEX}": f"result.{INDEX}"},
    )
    jobs = session.run_bulk_jobs(template, 1, 2).jobs
    assert [finish(job).job_state for job in jobs] == [JobState.DONE] * 2
    assert here.read("result.2").startswith("SAMPLE 2/")
    assert (here.read("result.1") == f"SAMPLE 1{tmp_path}/below\n") == bool(directory)


def test_a_job_keeps_to_its_start_time_and_deadline(session):
    now = datetime.now(UTC).replace(microsecond=0)
    late = session.run_job(sh("true", start_time=now + timedelta(seconds=2)))
    overdue = session.run_job(sh("sleep 100", deadline_time=now + timedelta(seconds=4)))
    assert finish(late).dispatch_time >= now + timedelta(seconds=2)
    assert "deadline" in finish(overdue).annotation
