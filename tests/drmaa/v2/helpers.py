import subprocess
from functools import cache
from pathlib import Path

from broker.drmaa import JobTemplate
from broker.drmaa.building import DRMAA_2, build_library
from tests.cli.driver import gated

PROGRAMS = Path(__file__).parent / "programs"
SANITIZED = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wextra", "-Werror"]


def sh(script, *arguments, **attributes):
    return JobTemplate("sh", ["-c", script, "sh", *arguments], **attributes)


def until_there_is(gate, **attributes):
    program, *arguments = gated(gate)
    return JobTemplate(program, arguments, **attributes)


def finish(job):
    job.wait_terminated(90)
    return job.get_info()


@cache
def _sanitized_library(base):
    (directory := base / "libdrmaa2").mkdir()
    return build_library(DRMAA_2, directory, SANITIZED).parent


def compiled(name, tmp_path_factory):
    """A program of programs/, with it and the library under the address, leak and behaviour sanitizers."""
    library = _sanitized_library(tmp_path_factory.getbasetemp())
    linking = [f"-I{library}", f"-L{library}", f"-Wl,-rpath,{library}", "-ldrmaa2", "-pthread"]
    source = PROGRAMS / f"{name}.c"
    subprocess.run(["cc", "-Wall", *SANITIZED, "-o", library / name, source, *linking], check=True)
    return library / name


def output_of(broker, *command, **variables):
    done = subprocess.run(
        command, cwd=broker.directory, env=broker.env | variables, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
