"""The tests of Altair's Python client, against our library. docs/drmaa2.md lists the exceptions."""

import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.system.harness import lab_site, open_directory, running

pytestmark = [pytest.mark.lab, pytest.mark.slow]

PACKAGE = Path("/var/tmp/broker-drmaa2/uge-drmaa2-8.11.0")

_NO_RESERVATIONS = "UnsupportedOperation"
EXCEPTIONS = {
    "monitoring_session::get_all_reservatios": _NO_RESERVATIONS,
    "reservation::get_info": _NO_RESERVATIONS,
    "reservation::get_template": _NO_RESERVATIONS,
    "reservation::terminate": _NO_RESERVATIONS,
    "reservation_info::reservation_info_from_reservation": _NO_RESERVATIONS,
    "reservation_session::existing_session": _NO_RESERVATIONS,
    "reservation_session::get_reservation": _NO_RESERVATIONS,
    "reservation_session::get_reservations": _NO_RESERVATIONS,
    "reservation_session::new_session": _NO_RESERVATIONS,
    "reservation_session::request_reservation": _NO_RESERVATIONS,
    "reservation_template::reservation_template_from_reservation": _NO_RESERVATIONS,
    "reservation_info::get_implementation_specific_keys": "assert 0 > 0",
    "reservation_template::get_implementation_specific_keys": "assert 0 > 0",
    "notification::register_event_callback": "NameError: name 'unregister_event_notification'",
}

# These wait for jobs, so they run side by side. The others count sessions, or hold a job that must not
# have started yet, so they run one by one while the site takes no job.
_WAITING = "test_wait or suspend or (test_job.py and (terminate or get_info)) or get_all_jobs"


def prepared_copy(directory, broker):
    """With the files that the package lacks, and a `qconf` that lists our queues and machines."""
    assert PACKAGE.exists(), "uge-drmaa2 is not installed; run tests/drmaa/v2/setup.sh"
    shutil.copytree(PACKAGE, directory)
    shutil.copy(Path(__file__).parent / "uge/utils.py", directory / "test")
    (directory / "test/__init__.py").touch()
    (directory / "nose.py").write_text("from unittest import SkipTest\n")
    lists = {"-sql": broker.client.queues(), "-sel": broker.client.machines()}
    cases = [f"{flag}) echo {' '.join(f'{it.site}/{it.name}' for it in lists[flag])};;" for flag in lists]
    (directory / "qconf").write_text(f"#!/bin/sh\ncase $1 in {' '.join(cases)} esac\n")
    (directory / "qconf").chmod(0o755)
    return directory


def failures_by_test(broker, suite, *selection):
    library = Path(broker("drmaa", "lib2").stdout.strip()).parent
    env = broker.env | {"LD_LIBRARY_PATH": str(library), "PATH": f"{suite}:/usr/bin:/bin"}
    report = suite / "report.xml"
    options = ["-q", "--tb=short", "-p", "no:hypothesispytest", "-p", "no:asyncio", f"--junitxml={report}"]
    command = [sys.executable, "-m", "pytest", *options, *selection]
    done = subprocess.run(command, cwd=suite, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return {
        f"{case.get('classname').removeprefix('test.test_')}::{case.get('name').removeprefix('test_')}": (
            " ".join(outcome.get("message") for outcome in case)
        )
        for case in ElementTree.parse(report).iter("testcase")
    }


def test_the_suite_of_uge_drmaa2():
    with open_directory() as shared:
        site = lab_site("slurm", shared, scheduler="direct", cpus=64, shared_paths=[str(shared)])
        with running(shared, {"login": site}) as broker:
            broker("site", "drain", "login")
            suite = prepared_copy(shared / "suite", broker)
            results = failures_by_test(broker, suite, "-k", f"not ({_WAITING})")
            broker("site", "resume", "login")
            results |= failures_by_test(broker, suite, "-k", _WAITING, "-n", "3", "--dist", "worksteal")
    assert len(results) == 139
    failed = {name: message for name, message in results.items() if message}
    assert failed.keys() == EXCEPTIONS.keys(), failed
    assert [name for name, cause in EXCEPTIONS.items() if cause not in failed[name]] == []
