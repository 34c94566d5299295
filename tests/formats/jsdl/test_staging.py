from urllib.parse import unquote, urlsplit

import pytest

from broker.model.spec import IfExists, Input, Output, Workplace
from tests.formats.jsdl_documents import (
    credential,
    document,
    job,
    posix,
    read,
    refusal,
    staging,
    warnings_of,
)

LOGS = "<p:Output>out</p:Output><p:Error>err</p:Error>"


def working_in(directory, system=None, before=""):
    attribute = f' filesystemName="{system}"' if system else ""
    return posix(f"{before}<p:WorkingDirectory{attribute}>{directory}</p:WorkingDirectory>")


def declared(name, content=""):
    return f'<Resources><FileSystem name="{name}">{content}</FileSystem></Resources>'


@pytest.mark.parametrize(
    ("uri", "source"),
    [
        ("data/a b.txt", "data/a b.txt"),
        (" file:///data/a%20b%23.txt\n", "/data/a b#.txt"),
        ("FILE://localhost/a", "/a"),
        ("file:/a", "/a"),
        ("file:a", "a"),
        ("file://./a", "./a"),
        ("100%.txt", "100%.txt"),
        ("HTTP://example.invalid/a%20b?c", "http://example.invalid/a%20b?c"),
        ("mailto:me", "mailto://me"),
    ],
)
def test_uris(uri, source):
    assert job(posix() + staging("a", uri)).inputs == (Input(source, "a"),)


@pytest.mark.parametrize(
    ("flag", "if_exists"),
    [
        ("overwrite", IfExists.OVERWRITE),
        ("dontOverwrite", IfExists.KEEP_OLD),
        ("Append", IfExists.APPEND),
        (None, IfExists.KEEP_BOTH),
    ],
)
def test_creation_flags(flag, if_exists):
    assert job(posix() + staging("a", target="b", flag=flag)).outputs == (
        Output("a", "b", if_exists=if_exists),
    )


def test_without_targets_everything_comes_home():
    assert job(posix(LOGS) + staging("a", "b") + staging("out")).outputs is None


def test_with_targets_logs_and_named_files_still_come_home():
    spec = job(posix(LOGS) + staging("./out", target="o") + staging("kept") + staging("gone", delete="true"))
    assert [(each.name, each.optional) for each in spec.outputs] == [
        ("out", False),
        ("kept", True),
        ("err", True),
    ]


@pytest.mark.parametrize(
    ("executable", "program", "marked"),
    [("run", "./run", True), ("./run", "./run", True), ("other", "other", False), ("/run", "/run", False)],
)
def test_a_staged_executable(executable, program, marked):
    spec = job(posix(executable=executable) + staging("run", "run.sh"))
    assert (spec.command, spec.inputs[0].executable) == ((program,), marked)


def test_a_password_goes_into_the_url_and_nowhere_else():
    body = posix() + staging("a", "ftp://old@example.invalid:21/a", more=credential("me@lab", "p@ss/:%word"))
    reading = read(document(body))
    url = urlsplit(reading.jobs[0].inputs[0].source)
    assert (unquote(url.username), unquote(url.password), url.port) == ("me@lab", "p@ss/:%word", 21)
    assert "word" not in repr([(each.detail, reading.warnings) for each in reading.elements])
    for uri in ("file://me:word@host/a", "ftp:me:word@host/a"):
        assert "word" not in refusal(document(posix() + staging("a", uri))).problem


@pytest.mark.parametrize(
    ("body", "workplace", "workdir"),
    [
        (working_in("run/1/"), Workplace.STAGED, "run/1"),
        (working_in(""), Workplace.STAGED, None),
        (working_in("/project/a"), Workplace.SITE_DIR, "/project/a"),
        (working_in("", "HOME"), Workplace.SITE_DIR, "."),
        (working_in("a", "HOME"), Workplace.SITE_DIR, "a"),
        (working_in("a", "ROOT"), Workplace.SITE_DIR, "/a"),
        (working_in("a", "SCRATCH"), Workplace.STAGED, "a"),
        (
            working_in("a", "HOME") + declared("HOME", "<MountPoint>/u</MountPoint>"),
            Workplace.SITE_DIR,
            "/u/a",
        ),
    ],
)
def test_working_directories(body, workplace, workdir):
    spec = job(body)
    assert (spec.workplace, spec.workdir) == (workplace, workdir)


@pytest.mark.parametrize("system", ["HOME", "TMP", "ROOT"])
def test_a_file_is_the_same_by_its_file_system_and_by_the_working_directory(system):
    assert job(working_in("run", system) + staging("run/a", "a", system=system)).inputs == (Input("a", "a"),)


def test_a_file_staged_outside_the_directory_is_renamed_wherever_it_is_named():
    mentions = '<p:Argument filesystemName="ROOT">tmp/a</p:Argument><p:Output>/tmp/log</p:Output>'
    reading = read(document(posix(mentions) + staging("/tmp/a", "x") + staging("/tmp/log", target="y")))
    (spec,) = reading.jobs
    assert (spec.command[1], spec.inputs[0].name, spec.stdout.path, spec.outputs[0].name) == (
        "a",
        "a",
        "log",
        "log",
    )
    assert warnings_of(reading).count("outside the working directory") == 2


def test_inline_data():
    more = "<v:InlineData> a\nb</v:InlineData>"
    assert job(posix() + staging("a", "inline://x", more=more)).inputs == (Input(name="a", text=" a\nb"),)


def test_a_job_may_only_stage():
    spec = job(staging("a", "b", "c"))
    assert (spec.command, spec.inputs[0].source, spec.outputs[0].target) == ((), "b", "c")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (posix() + staging("../a", "b"), "outside the working directory"),
        (posix() + staging("/etc/a", target="b"), "outside the working directory"),
        (posix("<p:Input>/x/a</p:Input>") + staging("/x/a", "b") + staging("a", target="c"), "outside"),
        (posix() + staging("", "b"), "names no file"),
        (posix() + staging("a", "b") + staging("./a", "c"), "two sources"),
        (posix() + staging("a", "file://host/b"), "names a host"),
        (posix() + staging("a", "b", flag="replace"), "write one of"),
        (posix() + staging("a", "b", system="DATA"), "no FileSystem is named"),
        (posix() + staging("a", "b", more="<v:HandleAsArchive>true</v:HandleAsArchive>"), "Genesis"),
        (working_in("/a") + staging("a", "b", flag="dontOverwrite"), "always replaces"),
        (working_in("../a"), "leaves"),
        (posix() + declared("DATA", "<MountSource>nfs:/a</MountSource>"), "cannot mount"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(body, cause):
    error = refusal(document(body))
    assert error.line == 2 and cause in error.problem
