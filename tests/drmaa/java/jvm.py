"""Compile and run Java programs for the tests."""

import subprocess
from pathlib import Path

from broker.drmaa.java.build import FACTORY

DEBIAN_JAR = Path("/usr/share/java/drmaa.jar")
JUNIT_JAR = Path("/usr/share/java/junit.jar")
PROGRAMS = Path(__file__).with_name("programs")
CHOOSE_OURS = f"-Dorg.ggf.drmaa.SessionFactory={FACTORY}"

_LIGHT = ("-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:+UseSerialGC")


def tool(name, *words):
    done = subprocess.run(
        [name, *(f"-J{option}" for option in _LIGHT), *words], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_java(sources, class_path, classes):
    tool("javac", "-nowarn", "-encoding", "UTF-8", "-cp", _joined(class_path), "-d", classes, *sources)
    return classes


def start(class_path, *words, broker=None, env=None):
    """`words` are options of the JVM, the class and its arguments."""
    place = {"cwd": broker.directory, "env": env or broker.env} if broker else {}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = ["java", *_LIGHT, "-cp", _joined(class_path), *map(str, words)]
    return subprocess.Popen(command, encoding="utf-8", **pipes, **place)


def finish(process):
    """The lines that it printed."""
    try:
        stdout, stderr = process.communicate()
    finally:
        process.kill()
    assert process.returncode == 0, stdout + stderr
    return stdout.splitlines()


def run(class_path, *words, **place):
    return finish(start(class_path, *words, **place))


def _joined(class_path):
    return ":".join(map(str, class_path))
