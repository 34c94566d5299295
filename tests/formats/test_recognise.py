import subprocess
import sys

import pytest

from broker.formats.reading import MAX_FILE_BYTES
from tests.formats.jsdl_documents import document, posix, read, refusal

SCRIPT = "#!/bin/sh\n#SBATCH --time=10\ndate\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        (document(posix()), "JSDL"),
        ("<job><executable>/bin/date</executable></job>", "GRAM4"),
        (SCRIPT, "Slurm"),
        ("&(executable=/bin/date)", "RSL"),
        ("EXECUTABLE = /bin/date\n", "GridWay"),
    ],
    ids=lambda value: value[:7],
)
def test_content_decides_and_not_the_suffix(text, name, encoding):
    for path in ("job", "job.txt", "job.dag"):
        assert name.lower() in read(text.encode(encoding), path=path).format.lower()


@pytest.mark.parametrize(
    "data",
    [
        b"#!/bin/sh\nEXECUTABLE=x\n",
        b"date\n",
        b"",
        b"\x7fELF\0\xff",
        b"#!/bin/sh\n# caf\xe9\n",
        b"<<EOF cat\nEOF",
    ],
)
def test_a_program_is_no_description(data):
    assert read(data, path="dir.xml/run") is None


def test_a_program_may_be_of_any_size():
    assert read(b"\x7fELF" + bytes(MAX_FILE_BYTES), path="run") is None


@pytest.mark.parametrize("path", ["a.jsdl", "a.XML", "a.jdd", "a.rsl", "a.xrsl", "a.jt", "a.dag"])
def test_a_suffix_that_promises_a_description_is_held_to_it(path):
    assert "not a job description" in refusal("hello\n", path=path).problem
    assert "empty" in refusal("\n", path=path).problem


def test_xml_is_never_a_program():
    assert "malformed XML" in refusal("<JobDefinition>", path="run").problem
    assert "<html> does not start a job description" in refusal("<html/>", path="run").problem


def test_a_description_that_is_not_text_or_too_large_is_refused():
    error = refusal(SCRIPT.encode() + b"echo caf\xe9\n", path="run")
    assert (error.line, "UTF-8" in error.problem) == (4, True)
    assert "at most 16M" in refusal(SCRIPT + "x" * MAX_FILE_BYTES, path="run").problem


def test_a_script_does_not_load_the_xml_readers():
    code = (
        "import sys; from broker.formats.recognise import *;"
        "read_description(b'#!/bin/sh', 'run', Options(), None); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "broker.formats.scripts" in loaded
    assert not {"lxml", "broker.formats.jsdl", "broker.formats.rsl"} & set(loaded)
