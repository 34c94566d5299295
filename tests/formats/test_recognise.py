import subprocess
import sys

import msgspec
import pytest

from broker.formats.reading import MAX_FILE_BYTES, Options
from broker.formats.recognise import read_description
from broker.model.spec import JobSpec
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
    error = refusal(b"#!/bin/sh\n#SBATCH -t 5\n#SBATCH -J caf\xe9\n", path="run")
    assert (error.line, "UTF-8" in error.problem) == (3, True)
    error = refusal(b"EXECUTABLE = /bin/echo\nARGUMENTS = caf\xe9\n", path="run")
    assert (error.line, "UTF-8" in error.problem) == (2, True)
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


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_script_keeps_bytes_that_are_not_utf8(line_end):
    data = b"#!/bin/sh\n#SBATCH -J caf\xc3\xa9 # Andr\xe9\necho \xe9\xff\n"
    [job] = read_description(data.replace(b"\n", line_end), "run", Options(), bytes).jobs
    job = msgspec.json.decode(msgspec.json.encode(job), type=JobSpec)
    assert (job.name, job.inputs[0].data) == ("caf\xe9", data)


def test_an_archive_at_the_end_of_a_script_stays_whole():
    data = b"#!/bin/sh\n#SBATCH -t 5\nexit\n" + bytes(range(256)) + b"\r\n"
    assert read_description(data, "run", Options(), bytes).jobs[0].inputs[0].data == data
