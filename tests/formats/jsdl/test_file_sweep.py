import pytest

from broker.model.spec import Input
from tests.formats.jsdl.test_sweep import FIRST, assign, loop, sweep, values
from tests.formats.jsdl_documents import document, posix, staging
from tests.formats.text_formats import read, refusal

FILES = {"t/run.in": "N N2 {index}\r\n", "big": "N" * 2**20}


def tokens(function, *attributes, name="run.sh"):
    listed = "".join(f"<FileToken {each}/>" for each in attributes)
    return (
        '<s:Assignment><FileSweep xmlns="http://schemas.ogf.org/jsdl/2009/03/file-sweep">'
        f"<TemplateFile><j:FileName>{name}</j:FileName></TemplateFile>{listed}</FileSweep>"
        f"{function}</s:Assignment>"
    )


def swept(sweeps, source="t/run.in"):
    return document(posix("<p:Argument>a</p:Argument>", "run.sh") + staging("run.sh", source), sweeps)


def copies(sweeps):
    return [job.inputs[0].text for job in read(swept(sweeps), files=FILES, strict=True).jobs]


def test_each_job_gets_its_own_copy():
    text = swept(sweep(tokens(loop(1, 2), 'value="N2"'), assign(values("x", "y"), FIRST)))
    reading = read(text, files=FILES, strict=True)
    assert [(job.command, job.inputs) for job in reading.jobs] == [
        (("./run.sh", "x"), (Input(name="run.sh", text="N 1 {index}\r\n", executable=True),)),
        (("./run.sh", "y"), (Input(name="run.sh", text="N 2 {index}\r\n", executable=True),)),
    ]
    assert not reading.warnings


def test_a_value_is_never_taken_for_a_token():
    inner = sweep(tokens(values("N", r"\1"), 'value="N2"'))
    assert copies(sweep(tokens(values("N2"), 'value="N"'), inner)) == [
        "N2 N {index}\r\n",
        "N2 \\1 {index}\r\n",
    ]


def test_a_token_that_a_job_does_not_sweep_takes_its_default():
    first = sweep(tokens(values(1), 'value="N" assignDefault="a"'))
    second = sweep(tokens(values(2), 'value="N2" assignDefault="b"'))
    assert copies(first + second) == ["1 b {index}\r\n", "a 2 {index}\r\n"]


def test_a_token_that_no_template_holds_draws_a_warning():
    (warning,) = read(swept(sweep(tokens(values(1), 'value="M"'))), files=FILES).warnings
    assert "no template holds 'M'" in warning.message


@pytest.mark.parametrize(
    ("assignments", "source", "cause"),
    [
        (tokens(values(1), 'value="N"', name="other"), "t/run.in", "not staged in"),
        (tokens(values(1), 'value="N"'), "missing", "does not exist"),
        (tokens(values(1), 'value="N"'), "https://example.invalid/a", "fetch it"),
        (tokens(values(1), ""), "t/run.in", "what to replace"),
        (tokens(values(1), 'value="N"') * 2, "t/run.in", "two parameters"),
        (tokens(values("x" * 10_000), 'value="N"'), "big", "the copies pass"),
    ],
    ids=range(6),
)
def test_refusals(assignments, source, cause):
    assert cause in refusal(swept(sweep(assignments), source), files=FILES).problem
