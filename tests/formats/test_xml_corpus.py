"""Real JSDL and GRAM4 files. They name real hosts, so they are only ever parsed."""

import pytest

from broker.formats.jsdl import write
from broker.formats.reading import FormatError
from tests.formats.jsdl_documents import CORPUS, expanded, needs_corpus, read, refusal, schema_errors

pytestmark = needs_corpus

FILES = {
    str(path.relative_to(CORPUS)): path
    for kind in ("jsdl", "jdd")
    for path in sorted(CORPUS.glob(f"{kind}/*/*"))
}
GRISU_FORMS = {
    "R": 8, "baseTemplate": 10, "beast": 11, "blast": 11, "cat": 10, "diff": 9, "echo": 29, "generic_mds": 9,
    "generic_no_mds": 28, "gulp": 11, "gulp_new": 29, "java-auto": 11, "java-test": 11, "java": 6,
    "lamarc": 7, "ls": 7, "mrbayes": 9, "namd": 8, "namd_generic": 25, "paup": 8, "siesta": 8,
    "siesta_new": 8, "underworld": 25, "underworld_new": 31,
}  # fmt: skip
REFUSED = {
    # Malformed.
    "jsdl/arc/manual_3.jsdl": (5, "prefix jsdl"),
    "jsdl/genesis2/ls-malformed.jsdl": (11, "tag mismatch"),
    "jsdl/globus-docs/gt4.2.0_01.jsdl": (8, "malformed XML"),
    "jdd/globus-docs/gt4.0_06.xml": (2, "malformed XML"),
    "jdd/globus-docs/gt4.2.0_03.xml": (2, "malformed XML"),
    # Unfilled templates.
    **{f"jsdl/grisu/{name}.xml": (line, "Grisu template") for name, line in GRISU_FORMS.items()},
    "jsdl/grisu/generic.xml": (4, "GrisuTemplate"),
    "jsdl/grisu/gridResourceQueryJsdl.xml": (29, "cannot mount"),
    "jsdl/genesis2/large-chunk-try4.jsdl": (87, "no character 51"),
    "jsdl/genesis2/mv-files-5KB.jsdl": (60, "whole numbers"),
    "jsdl/genesis2/mybcast.jsdl": (16, "SPMD_VARIATION"),
    "jsdl/genesis2/parameter-sweep-mpi.jsdl": (17, "SPMD_VARIATION"),
    "jsdl/genesis2/simple-mpi.jsdl": (16, "SPMD_VARIATION"),
    "jdd/globus-docs/gt4.0_02.xml": (1, "no program"),
    "jdd/globus-docs/gt4.0_03.xml": (3, "no program"),
    "jdd/globus-docs/gt4.2.0_01.xml": (3, "no program"),
    # Dependent on a vendor's extension or dialect.
    "jsdl/arc/client_gin-profile-example.xml": (13, "Executable does not belong"),
    "jsdl/arc/gin-profile-example.xml": (13, "Executable does not belong"),
    "jsdl/genesis2/gorp-returns.jsdl": (19, "HandleAsArchive"),
    "jsdl/unicore/jsdl_sample_with_hpc_ext_nouser.jsdl": (42, "StagingSchedule"),
    "jsdl/unicore/prepost.jsdl": (8, "UserPreCommand"),
    "jdd/globus-docs/gt4.0_04.xml": (4, "condorsubmit"),
    "jdd/globus-docs/gt4.0_11.xml": (4, "myData"),
    "jdd/globus-docs/gt4.1.0_01.xml": (4, "mySillyData"),
    "jdd/globus-docs/gt4.2.0_07.xml": (4, "myData"),
    # Wrong: it stages /tmp/my_echo1 and runs /tmp/my_echo.
    "jsdl/globus-docs/gt4.1.1_02.jsdl": (19, "outside the working directory"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    line, cause = REFUSED[name]
    error = refusal(FILES[name].read_bytes())
    assert error.line == line and cause in error.problem


@pytest.mark.parametrize("name", [name for name in FILES if name not in REFUSED])
def test_the_others_are_read_and_convert_to_valid_jsdl(name):
    for spec in read(FILES[name].read_bytes()).jobs:
        written = write(spec).encode()
        assert (read(written).jobs, schema_errors(written)) == ([spec], [])


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("jsdl") and name not in REFUSED])
def test_strict_agrees_with_the_schemas(name):
    data = FILES[name].read_bytes()
    if "100K" in name:
        data = data.replace(b"100000", b"10")
    try:
        verdict = bool(read(data, strict=True))
    except FormatError:
        verdict = False
    assert verdict == (not schema_errors(data))


@pytest.mark.parametrize(
    ("name", "jobs", "last_command", "cpus", "transfers"),
    [
        ("jsdl/arc/bes_create_activity.xml", 1, "/home/interop/demo_job.sh 60", 1, 0),
        ("jsdl/genesis2/helloworld-jsdl.xml", 1, "./helloworld.bat", None, 2),
        ("jsdl/genesis2/ls-parameter-sweep-1000.jsdl", 1000, "/bin/ls 1000", None, 0),
        (
            "jsdl/genesis2/simple-scratcher.jsdl",
            1,
            "/bin/bash scratch_job_script.sh from_scratch.txt",
            None,
            4,
        ),
        ("jsdl/grisu/javaJob.jsdl", 1, "java -version", 1, 0),
        ("jsdl/unicore/hpcp_sleep_other_namespace.jsdl", 1, "Sleep 10", None, 0),
        ("jsdl/unicore/spmd.jsdl", 1, "/bin/date -v", 8, 0),
        (
            "jsdl/unicore/sweep-example1.xml",
            3,
            "/bin/echo The quick brown bird jumps over the lazy dog",
            None,
            0,
        ),
        ("jdd/globus-docs/gt4.0_09.xml", 1, "./my_echo Hello World!", None, 3),
        ("jdd/globus-docs/gt4.0_10.xml", 2, "/bin/echo Hello World!", 1, 0),
    ],
)
def test_selected_files_are_read_as_the_expected_jobs(name, jobs, last_command, cpus, transfers):
    *others, last = expanded(read(FILES[name].read_bytes()))
    assert (len(others) + 1, " ".join(last.command), last.resources.total_cpus) == (jobs, last_command, cpus)
    assert len(last.inputs) + len(last.outputs or ()) == transfers
