"""Grid Engine's own JUnit tests, compiled against Debian's jar and run against ours."""

import re
from pathlib import Path

import pytest

from tests.drmaa.java import jvm
from tests.drmaa.java.jvm import DEBIAN_JAR, JUNIT_JAR
from tests.system.harness import lab_site, running

SOURCES = Path("/var/tmp/broker-drmaa/c_suite/jdrmaa/test")
JOB_TESTS = SOURCES / "com/sun/grid/drmaa/SessionImplJobTest.java"
PARALLEL_JVMS = 6

# The cases that do not apply, each with how it fails. docs/drmaa-java.md gives the reasons.
API_EXCEPTIONS = {
    "SessionFactoryTest.testGetFactory": "com/sun/grid/drmaa/SessionFactoryImpl",
    "SimpleJobTemplateTest.testToString": '"SHELL',
}
JOB_EXCEPTIONS = {
    "SessionImplJobTest.testControl": "only a job that has not started can be held",
    "SessionImplJobTest.testControlAll": "expected:<18> but was:<32>",
    "SessionImplJobTest.testRecoverableSession": "assertNull",
}


@pytest.fixture(scope="module")
def class_path(jar, programs, tmp_path_factory):
    assert SOURCES.is_dir(), "run tests/drmaa/setup.sh and tests/drmaa/java/setup.sh"
    sources = [*api_tests(), JOB_TESTS, SOURCES / "com/sun/grid/Settings.java"]
    classes = jvm.compile_java(sources, [DEBIAN_JAR, JUNIT_JAR], tmp_path_factory.mktemp("junit"))
    return [jar, programs, classes, JUNIT_JAR]


def api_tests():
    return sorted(SOURCES.glob("org/ggf/drmaa/*Test.java"))


def cases_in(*sources):
    return [
        ".".join((*source.relative_to(SOURCES).with_suffix("").parts, method))
        for source in sources
        for method in re.findall(r"public void (test\w+)", source.read_text())
    ]


def judge(report, total, exceptions):
    outcomes = dict(line.split("\t", 1) for line in report)
    assert len(outcomes) == total
    faults = {".".join(case.split(".")[-2:]): fault for case, fault in outcomes.items() if fault}
    assert {case: fault for case, fault in faults.items() if case not in exceptions} == {}
    for case, words in exceptions.items():
        assert words in faults[case]


def test_api(class_path):
    judge(jvm.run(class_path, "Cases", *cases_in(*api_tests())), 58, API_EXCEPTIONS)


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.slow
def test_jobs(class_path, tmp_path, shared):
    """The cases mostly sleep, so several sessions run at once."""
    sleeper = shared / "suspendable_sleeper.sh"
    sleeper.write_text('#!/bin/sh\nexec sleep "$1"\n')
    sleeper.chmod(0o755)
    site = lab_site("slurm", shared, scheduler="direct", cpus=200, shared_paths=[str(shared)])
    cases = cases_in(JOB_TESTS)
    with running(tmp_path, {"plain": site}) as broker:
        broker.directory = shared
        broker.finish(broker.sh("true"))  # so that no case's time limit includes the first login
        shares = [cases[first::PARALLEL_JVMS] for first in range(PARALLEL_JVMS)]
        settings = f"-Dgets.scripts_dir={shared}"
        jvms = [jvm.start(class_path, settings, "Cases", *share, broker=broker) for share in shares]
        try:
            report = [line for each in jvms for line in jvm.finish(each)]
        finally:
            for each in jvms:
                each.kill()
    judge(report, 41, JOB_EXCEPTIONS)
