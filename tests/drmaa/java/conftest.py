from pathlib import Path

import pytest

from broker.drmaa.java.build import build_jar
from tests.drmaa.java import jvm
from tests.system.harness import open_directory


@pytest.fixture(scope="session")
def jar(tmp_path_factory):
    return Path(build_jar(str(tmp_path_factory.mktemp("jar"))))


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """Compiled against Debian's API, as an existing program was, so every run tests binary compatibility."""
    sources = jvm.PROGRAMS.glob("*.java")
    return jvm.compile_java(sources, [jvm.DEBIAN_JAR, jvm.JUNIT_JAR], tmp_path_factory.mktemp("programs"))


@pytest.fixture
def shared():
    with open_directory() as directory:
        yield directory
