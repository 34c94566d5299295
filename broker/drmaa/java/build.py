"""Compile the Java binding into one jar."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from broker.model.errors import UnavailableError

FACTORY = "broker.drmaa.BrokerSessionFactory"
RELEASE = 16  # Java 16 is the first release with Unix sockets.

_SOURCES = Path(__file__).with_name("src")
_ADVICE = (
    f"install a JDK, version {RELEASE} or later (Debian: default-jdk-headless), "
    "and put its javac on PATH or set JAVA_HOME"
)


def build_jar(directory: str) -> str:
    """Build the jar in `directory` and return its path. It starts daemons with the Python that runs this."""
    path = os.path.join(directory, "broker-drmaa.jar")
    with tempfile.TemporaryDirectory(dir=directory) as classes:
        _compile(classes)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as jar:
            jar.writestr(
                "META-INF/MANIFEST.MF", "Manifest-Version: 1.0\nAutomatic-Module-Name: broker.drmaa\n"
            )
            jar.writestr("META-INF/services/org.ggf.drmaa.SessionFactory", f"{FACTORY}\n")
            jar.writestr("broker/drmaa/python.txt", sys.executable)
            for file in sorted(Path(classes).rglob("*.class")):
                jar.write(file, file.relative_to(classes))
    return path


def _compile(classes: str) -> None:
    javac = _find_javac()
    options = ["-J-XX:TieredStopAtLevel=1", "--release", str(RELEASE), "-proc:none", "-cp", classes]
    done = subprocess.run(
        [javac, *options, "-d", classes, *sorted(_SOURCES.rglob("*.java"))],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise UnavailableError(
            f"{javac} cannot build the DRMAA jar; {_ADVICE}. It said: {done.stderr.strip()}"
        )


def _find_javac() -> str:
    java_home = os.environ.get("JAVA_HOME")
    javac = (java_home and shutil.which(os.path.join(java_home, "bin", "javac"))) or shutil.which("javac")
    if not javac:
        raise UnavailableError(f"the DRMAA jar needs javac, and there is none; {_ADVICE}")
    return javac
