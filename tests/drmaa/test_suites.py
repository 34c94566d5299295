"""Other projects' tests and examples, unchanged, against our library."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.drmaa.account import PROGRAMS, SUITES
from tests.system.harness import local_site

pytestmark = pytest.mark.lab

C_SUITE = SUITES / "c_suite/test_drmaa.c"
DEBIAN = SUITES / "debian_library"

SPECIFIC_TO_GRID_ENGINE = {
    "ST_ATTRIBUTE_CHECK",
    "ST_SUBMIT_NO_RUN_WAIT",
    "ST_RESERVATION_FINISH_ORDER",
    "ST_BACKFILL_FINISH_ORDER",
    "ST_WILD_PARALLEL",
    "ST_TRANSFER_FILES_SINGLE_JOB",
    "ST_TRANSFER_FILES_BULK_JOB",
}
# It demands that the status of a job be lost if the job ends while no program has its session open.
WANTS_STATUS_LOST = "ST_RECOVERABLE_SESSION"
# These sleep, or need a job that does.
LONG = {"ST_SUBMIT_PAUSE_SUBMIT_SYNC", "MT_EXIT_DURING_SUBMIT_OR_WAIT", "ST_SUBMIT_SUSPEND_RESUME_WAIT"}

NOSE_FIXTURES = """
import pytest

@pytest.fixture(scope="module", autouse=True)
def module_setup(request):
    getattr(request.module, "setup", lambda: None)()
    yield
    getattr(request.module, "teardown", lambda: None)()
"""


@pytest.fixture
def user(account):
    account.configure({"here": local_site(account.home, cpus=200)})
    return account


def test_the_suite_of_the_drmaa_package(user):
    files = [user.copy(path) for path in sorted((SUITES / "python_suite").glob("test*.py"))]
    user.write("conftest.py", NOSE_FIXTURES)
    user.write("nose/tools.py", "def eq_(one, other):\n    assert one == other\n")
    report = user.output(user.python, "-m", "pytest", "-q", *files, DRMAA_LIBRARY_PATH=user.library)
    assert re.search(r"^19 passed", report, re.MULTILINE), report


def build_c_suite(user):
    for header in re.findall(r'#include "(.+)"', C_SUITE.read_text(errors="replace")):
        user.write(f"include/{header}", "")
    user.write("include/japi/drmaa.h", user.library.with_name("drmaa.h").read_text())
    user.write("include/japi/japi.h", (PROGRAMS / "grid_engine_internals.h").read_text())
    linking = [user.library, f"-Wl,-rpath,{user.library.parent}", "-pthread"]
    user.output("gcc", "-w", "-Iinclude", C_SUITE, "-o", "test_drmaa", *linking)


def c_cases(user):
    """The arguments of each case that is not specific to Grid Engine."""
    user.write("exit.sh", '#!/bin/sh\nexit "$1"\n')
    held = user.broker("submit", "--hold", "--", "true")
    by_usage = {
        "": [],
        "<sleeper_job>": [user.home / "sleeper.sh"],
        "<exit_arg_job>": [user.home / "exit.sh"],
        "<exit_job>": [user.home / "exit.sh"],
        "<input_path> <output_path>": [user.home / "mirror.in", user.home / "mirror.out"],
        "<jobid> ...": [held],
        "DRMAA_CONTROL_*": ["DRMAA_CONTROL_HOLD"],
        "DRMAA_CONTROL_* DRMAA_ERRNO_* <jobid> ...": [
            *("DRMAA_CONTROL_RESUME", "DRMAA_ERRNO_RESUME_INCONSISTENT_STATE", held)
        ],
    }
    table = re.findall(r'\{ *"([SM]T_\w+)",\s*\w+,\s*\d+,\s*"(.*?)"', C_SUITE.read_text(errors="replace"))
    assert len(table) == 56
    return {name: by_usage[usage] for name, usage in table if name not in SPECIFIC_TO_GRID_ENGINE}


def failures_of(user, commands, at_once, **variables):
    def run(command):
        return user.run(*command, timeout=500, **variables)

    with ThreadPoolExecutor(at_once) as pool:
        results = dict(zip(commands, pool.map(run, commands.values()), strict=True))
    return {name: done.stdout for name, done in results.items() if done.returncode}, results


def test_grid_engines_c_suite_with_jobs_that_do_not_sleep(user):
    user.write("sleeper.sh", "#!/bin/sh\n")
    build_c_suite(user)
    cases = {name: words for name, words in c_cases(user).items() if name not in {*LONG, WANTS_STATUS_LOST}}
    assert len(cases) == 45
    failures, _ = failures_of(user, {name: ["test_drmaa", name, *cases[name]] for name in cases}, 12)
    assert failures == {}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_grid_engines_whole_c_suite(user):
    user.write("sleeper.sh", '#!/bin/sh\nexec sleep "${1:-60}"\n')
    build_c_suite(user)
    cases = c_cases(user)
    assert len(cases) == 49
    failures, _ = failures_of(user, {name: ["test_drmaa", name, *cases[name]] for name in cases}, len(cases))
    assert list(failures) == [WANTS_STATUS_LOST], failures
    assert "drmaa_wait() did not fail as expected" in failures[WANTS_STATUS_LOST]


def test_grid_engines_examples_built_against_debians_library(user):
    user.write("sleeper.sh", "#!/bin/sh\n")
    # One of them sleeps for 20 s between its submit and its look at the job.
    user.write(
        "hurry.c", "#include <unistd.h>\nunsigned hurry(unsigned seconds) { return usleep(500000); }\n"
    )
    sources = sorted((DEBIAN / "examples").glob("*.c"))
    assert len(sources) == 11
    for source in sources:
        linking = [f"-L{DEBIAN}/lib", "-ldrmaa", "-Wl,--allow-shlib-undefined"]
        user.output(
            "gcc",
            "-w",
            "-Dsleep=hurry",
            f"-I{DEBIAN}/include",
            source,
            "hurry.c",
            "-o",
            source.stem,
            *linking,
        )
    commands = {source.stem: [source.stem, user.home / "sleeper.sh"] for source in sources}
    failures, results = failures_of(user, commands, len(commands), LD_LIBRARY_PATH=user.library.parent)
    assert failures == {}
    # They report an error and still exit with 0.
    assert [done.stdout for done in results.values() if re.search("Could not|failed", done.stdout)] == []
    assert results["example"].stdout.count("finished regularly with exit status 0") == 32
    assert "finished regularly with exit status 0" in results["howto3"].stdout
    assert "broker" in results["howto6"].stdout
