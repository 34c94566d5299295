import re
import subprocess
from pathlib import Path

from broker.drmaa import Capability, Cpu, DrmaaError, Event, JobState, Os
from tests.drmaa.v2.helpers import compiled, output_of


def test_the_library_needs_only_libc_and_exports_just_what_its_header_declares(here):
    library = Path(here("drmaa", "lib2").stdout.strip())
    assert re.findall(r"NEEDED +(lib\S+)", output_of(here, "objdump", "-p", library)) == ["libc.so.6"]
    exported = set(output_of(here, "nm", "-D", "--defined-only", "-j", library).split())
    header = output_of(here, "cc", "-E", "-P", library.with_name("drmaa2.h"))
    functions = re.findall(r"\b((?:drmaa2|uge)_\w+)\(", header)
    assert exported == {*functions, *re.findall(r"\*const (DRMAA2_\w+)", header)}

    numbers = {each.name: each.value for kind in (Capability, Cpu, Event, JobState, Os) for each in kind}
    for error in DrmaaError.__subclasses__():
        words = re.findall("[A-Z][a-z]+", error.__name__.removeprefix("Wait").removesuffix("Error"))
        numbers["_".join(words).upper()] = error.number
    source = "".join(f'_Static_assert(DRMAA2_{name} == {value}, "");\n' for name, value in numbers.items())
    strict = [
        "cc",
        "-std=c11",
        "-pedantic-errors",
        "-fsyntax-only",
        "-include",
        library.with_name("drmaa2.h"),
    ]
    subprocess.run([*strict, "-xc", "-"], input=source, text=True, check=True)


def test_wrong_calls_and_an_absent_daemon_give_the_standards_errors(here, tmp_path_factory):
    program = compiled("misuse", tmp_path_factory)
    assert output_of(here, program) == "all refused\n"
    (here.directory / "file").touch()
    assert output_of(here, program, "absent", BROKER_HOME=f"{here.directory}/file/home") == "no daemon\n"


def test_threads_share_a_session_and_a_callback(here, tmp_path_factory):
    assert output_of(here, compiled("threads", tmp_path_factory)) == "0 left\n"
