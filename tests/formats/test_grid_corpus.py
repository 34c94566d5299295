"""Real RSL and GridWay files: which are read, and where and why the others are refused."""

from pathlib import Path

import pytest

from broker.formats.reading import FormatError, Options
from broker.formats.recognise import read_description
from tests.formats.text_formats import CORPUS, is_taken_by_the_daemon, needs_corpus

pytestmark = needs_corpus

# For each cause, the files with their lines.
REFUSED = {
    "is not defined": """
        evaluation_failed:2 rsl_evaluation_failed:2 stdio001:4 stdio002:4 stdio003:4 stdio004:7 stdio005:4
        stdio006:4 stdio007:4 stdio008:7 stdio009:4 stdio010:4 stdio011:5 stdio012:4 stdio013:5 stdio014:5
        stdio015:5 stdio016:5 stdio017:5 stdio018:5 stdio019:5
    """,
    "has no program": "job_template:37 undefined_executable:2 gt5.0.0_04:1 gt5.0.0_07:1 gt5.0.0_11:1",
    "takes plain values": """
        invalid_file_cleanup:3 rsl_arguments:2 rsl_directory:3 rsl_dryrun:3 rsl_executable:2
        rsl_host_count:3 rsl_jobtype:3 rsl_max_cpu_time:3 rsl_max_memory:3 rsl_max_wall_time:3 rsl_maxtime:3
        rsl_min_memory:3 rsl_myjob:3 rsl_project:3 rsl_queue:3 rsl_remote_io_url:3 rsl_save_state:3
        rsl_scratch:3 rsl_stdout:3 rsl_two_phase_commit:3
    """,
    "takes exactly one value": "rsl_cache:2 rsl_proxy_timeout:3 rsl_stderr:3 rsl_stdin:3",
    "write each": """
        rsl_environment1:3 rsl_environment2:3 rsl_evaluation_failed2:3 rsl_file_stage_in:3
        rsl_file_stage_in2:3 rsl_file_stage_in3:3 rsl_file_stage_in_shared:3 rsl_file_stage_in_shared2:3
        rsl_file_stage_in_shared3:3 rsl_file_stage_out:3 rsl_file_stage_out2:3 rsl_file_stage_out3:3
        rsl_stderr2:3 rsl_stdout2:3
    """,
    "not a whole number": """
        invalid_count:2 invalid_host_count:3 invalid_host_count2:3 invalid_max_memory:3 invalid_min_memory:3
        invalid_proxy_timeout:3 invalid_two_phase_commit:3
    """,
    "is not a time": "test-job-1:15 invalid_max_cpu_time:3 invalid_max_wall_time:3 invalid_maxtime:3",
    "is not possible here": "invalid_gram_myjob:3 invalid_jobtype:3",
    "neither yes nor no": "invalid_save_state:3",
    "cannot be taken over": "no_state_file:2 rsl_restart:2",
}


def read(path):
    return read_description(path.read_bytes(), str(path), Options(), lambda name: Path(name).read_bytes())


def test_every_file_is_read_or_refused_as_listed():
    expected = {
        name: (int(line), cause)
        for cause, places in REFUSED.items()
        for name, line in (place.split(":") for place in places.split())
    }
    paths = [*(CORPUS / "rsl").glob("*/*"), *(CORPUS / "gridway").glob("*/*")]
    refused = {}
    for path in paths:
        try:
            assert all(map(is_taken_by_the_daemon, read(path).jobs)), path
        except FormatError as error:
            cause = next((cause for cause in REFUSED if cause in error.problem), error.problem)
            refused[path.stem.removeprefix("error_")] = (error.line, cause)
    assert refused == expected
    assert len(paths) == 203


def test_the_manuals_example_equals_its_published_expansion():
    assert (
        read(CORPUS / "rsl/globus-docs/gt2.4_02.rsl").jobs
        == read(CORPUS / "rsl/globus-docs/gt2.4_03.rsl").jobs
    )


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("rsl/globus/huge.rsl", ("/bin/echo", "val3500")),
        ("rsl/globus/submit006.rsl", ("/bin/echo", "hello", "world", 'quoted "string"')),
        ("rsl/globus/submit045.rsl", ("/bin/echo", "foo")),
        ("gridway/pi/pi.jt", ("./pi", "{broker.index}", "{broker.count}", "100000")),
    ],
)
def test_commands(name, command):
    assert read(CORPUS / name).jobs[0].command == command


def test_a_half_finished_dag_goes_on_where_it_stopped():
    jobs = read(CORPUS / "gridway/dagman/complex.dag").jobs
    parents = {job.name: sorted(jobs[each.sibling].name for each in job.after) for job in jobs}
    assert parents == {
        "E.pre": [],
        "E": ["E.pre"],
        "G": ["E"],
        "H": ["G"],
        "K": ["G"],
        "I": ["H"],
        "F": ["E", "I"],
        "J": ["F", "I", "K"],
    }
