"""The jar and its copy of the API, with no daemon."""

import zipfile

import pytest

from broker.drmaa.java.build import FACTORY, build_jar
from broker.model.errors import UnavailableError
from tests.drmaa.java import jvm
from tests.drmaa.java.jvm import DEBIAN_JAR, JUNIT_JAR

GRID_ENGINE_FACTORY = "com.sun.grid.drmaa.SessionFactoryImpl"


def members(jar):
    """Each public or protected declaration in the API, with its class's."""
    with zipfile.ZipFile(jar) as archive:
        files = [name for name in archive.namelist() if name.startswith("org/ggf/drmaa/") and "$" not in name]
    classes = [name.removesuffix(".class") for name in files if name.endswith(".class")]
    found = set()
    for line in jvm.tool("javap", "-protected", "-constants", "-cp", jar, *classes).splitlines():
        if line.endswith("{"):
            owner = line
        if line.endswith(("{", ";")) and owner.startswith("public"):
            found.add((owner, line.strip()))
    return found


def test_the_api_has_the_signatures_and_constants_of_debians(jar):
    theirs, ours = members(DEBIAN_JAR), members(jar)
    assert len(theirs) > 250
    assert theirs - ours == set()
    assert {member for _, member in ours - theirs} == {"public int hashCode();"}


@pytest.mark.parametrize(
    ("ours_first", "options", "chosen"),
    [
        (True, [], FACTORY),
        (True, [f"-Dorg.ggf.drmaa.SessionFactory={GRID_ENGINE_FACTORY}"], GRID_ENGINE_FACTORY),
        (False, [], GRID_ENGINE_FACTORY),
        (False, [jvm.CHOOSE_OURS], FACTORY),
    ],
)
def test_the_property_and_then_the_class_path_choose_the_factory(jar, programs, ours_first, options, chosen):
    jars = [jar, DEBIAN_JAR] if ours_first else [DEBIAN_JAR, jar]
    assert jvm.run([*jars, programs], *options, "Factory") == [chosen]


def test_a_misspelt_factory_is_named(jar, programs):
    with pytest.raises(AssertionError, match=r"names no\.Such, which is no factory"):
        jvm.run([jar, programs], "-Dorg.ggf.drmaa.SessionFactory=no.Such", "Factory")


def test_a_partial_timestamp_means_the_next_such_moment(jar, programs):
    assert jvm.run([jar, programs, JUNIT_JAR], "Scenarios", "timestamps") == []


def test_a_missing_jdk_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(UnavailableError, match=r"needs javac.*JDK, version 16 or later"):
        build_jar(str(tmp_path))


def test_an_old_jdk_is_named(tmp_path, monkeypatch):
    javac = tmp_path / "bin" / "javac"
    javac.parent.mkdir()
    javac.write_text("#!/bin/sh\necho 'error: release version 16 not supported' >&2\nexit 2\n")
    javac.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(UnavailableError, match=rf"{javac} cannot build.*16 or later.*not supported"):
        build_jar(str(tmp_path))
    assert not list(tmp_path.glob("*.jar"))
