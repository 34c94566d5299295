import random
import subprocess

import pytest

from broker.formats.reading import Fate, FormatError
from broker.model.resources import Needs, Resources
from broker.model.spec import IfExists, Input, JobSpec, Limit, Output, Stream, Workplace
from tests.formats.jsdl_documents import read, refusal, warnings_of


def transfer(source, destination):
    return (
        f"<transfer><sourceUrl>{source}</sourceUrl><destinationUrl>{destination}</destinationUrl></transfer>"
    )


def described(rest, executable="/bin/date"):
    return f"<job>\n<executable>{executable}</executable>{rest}</job>"


def job(rest, executable="/bin/date"):
    (spec,) = read(described(rest, executable)).jobs
    return spec


FULL = f"""<job xmlns="http://www.globus.org/namespaces/2008/03/gram/job/description">
<localUserId>me</localUserId><holdState>Pending</holdState>
<executable>solve</executable><directory>${{GLOBUS_SCRATCH_DIR}}/run</directory>
<argument> a b </argument><argument>${{OTHER}}-${{GLOBUS_JOB_ID}}</argument>
<environment><name>MODE</name><value>fast</value></environment>
<stdin>/dev/null</stdin><stdout>out</stdout><stderr>${{GLOBUS_USER_HOME}}/err</stderr>
<count>4</count><libraryPath>/a</libraryPath><libraryPath>/b</libraryPath><hostCount>2</hostCount>
<project>p</project><queue>long</queue><maxWallTime>10</maxWallTime><maxCpuTime>5</maxCpuTime>
<maxMemory>100</maxMemory><minMemory>50</minMemory><jobType>mpi</jobType>
<fileStageIn>{transfer("http://example.invalid/s", "file:///${GLOBUS_SCRATCH_DIR}/run/solve")}</fileStageIn>
<fileStageOut>{transfer("file://${GLOBUS_SCRATCH_DIR}/run/r/", "sftp://example.invalid/r/")}</fileStageOut>
<fileCleanUp><deletion><file>file:///${{GLOBUS_SCRATCH_DIR}}/run/solve</file></deletion></fileCleanUp>
</job>"""


def test_every_element_reaches_the_job():
    reading = read(FULL, strict=True)
    assert (reading.format, reading.warnings) == ("GRAM4", [])
    assert {each.fate for each in reading.elements} == {Fate.USED}
    assert reading.jobs == [
        JobSpec(
            command=("./solve", " a b ", "${OTHER}-{broker.id}"),
            env={"MODE": "fast", "LD_LIBRARY_PATH": "/a:/b"},
            resources=Resources(nodes=2, tasks=4, memory_total=400 * 2**20, walltime_s=600),
            needs=Needs(queue="long", account="p", requires='user == "me"'),
            limits={Limit.CPU_TIME: 300},
            launch=True,
            workdir="run",
            inputs=(Input("http://example.invalid/s", "solve", executable=True),),
            outputs=(
                Output("r", "sftp://example.invalid/r/", if_exists=IfExists.OVERWRITE),
                Output("out", optional=True),
            ),
            stdin=Stream("/dev/null", at_site=True),
            stdout=Stream("out", at_site=True),
            stderr=Stream("~/err", at_site=True),
            hold=True,
        )
    ]


@pytest.mark.parametrize(
    ("rest", "launch"),
    [("<count/>", False), ("<count>2</count>", True), ("<count>2</count><jobType>single</jobType>", False)],
)
def test_count_starts_copies_unless_the_job_is_single(rest, launch):
    assert job(rest).launch is launch


def test_a_bare_executable_lies_in_the_directory():
    spec = job("<directory>${GLOBUS_USER_HOME}/w</directory>", "run")
    assert (spec.command, spec.workplace, spec.workdir) == (("./run",), Workplace.SITE_DIR, "w")


def test_variables_are_filled_in_at_the_site():
    words = ("${GLOBUS_USER_HOME}/a", "$(id)=${GLOBUS_USER_NAME}:${GLOBUS_USER_HOME}")
    spec = job("".join(f"<argument>{word}</argument>" for word in words), "/bin/echo")
    done = subprocess.run(spec.command, env={"HOME": "/h", "USER": "me"}, capture_output=True, text=True)
    assert (spec.name, done.stdout) == ("echo", "/h/a $(id)=me:/h\n")


def test_the_jobs_of_a_multijob_inherit_what_they_lack():
    members = described("<queue>short</queue>") + described("", "/bin/id")
    reading = read(f"<multiJob><executable>x</executable><queue>long</queue>{members}</multiJob>")
    assert [(each.command[0], each.needs.queue) for each in reading.jobs] == [
        ("/bin/date", "short"),
        ("/bin/id", "long"),
    ]
    assert [(each.line, each.name) for each in reading.elements if each.fate is Fate.IGNORED] == [
        (1, "executable")
    ]
    assert "same time" in warnings_of(reading)


@pytest.mark.parametrize(
    ("rest", "warning"),
    [("<Count>1</Count>", "letter case"), ("<queue>a</queue><count>1</count>", "out of order")],
)
def test_departures_draw_a_warning_unless_strict(rest, warning):
    assert warning in warnings_of(read(described(rest)))
    assert warning in refusal(described(rest), strict=True).problem


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("<arguments>a</arguments>", "did you mean argument?"),
        ("<executable>b</executable>", "second executable"),
        ("<count>0</count>", "whole number"),
        ("<maxMemory>1</maxMemory><minMemory>2</minMemory>", "below"),
        ("<jobType>pvm</jobType>", "write one of"),
        ("<holdState>StageOut</holdState>", "before it starts"),
        ("<extensions><nodes>2</nodes></extensions>", "extension"),
        ("<extensions>nodes=2</extensions>", "extension"),
        ("<stdout>/tmp/${GLOBUS_USER_NAME}</stdout>", "cannot be filled in"),
        (f"<fileStageIn>{transfer('http://h/a', 'gsiftp://h/a')}</fileStageIn>", "file: URL"),
        (f"<fileStageIn>{transfer('http://h/a', 'file:///etc/a')}</fileStageIn>", "outside"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(rest, cause):
    error = refusal(described(rest))
    assert error.line == 2 and cause in error.problem


def test_a_multijob_has_a_bounded_number_of_jobs():
    for count in (0, 10_001):
        assert "from 1 to 10,000" in refusal(f"<multiJob>{'<job/>' * count}</multiJob>").problem


def test_mutated_texts_are_read_or_refused():
    chance, accepted = random.Random(1), 0
    texts = [
        "",
        "0",
        "9" * 12,
        "..",
        "/",
        "~",
        "${GLOBUS_USER_HOME}",
        "a${GLOBUS_SCRATCH_DIR}",
        "x://",
        "<job/>",
    ]
    for _ in range(600):
        parts = FULL.split(">")
        at = chance.randrange(1, len(parts) - 1)
        parts[at] = chance.choice(texts) + parts[at][parts[at].index("<") :]
        try:
            accepted += len(read(">".join(parts)).jobs)
        except FormatError as error:
            assert error.line and "; " in error.problem
    assert 100 < accepted < 500
