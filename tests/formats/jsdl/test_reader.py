"""The document as a whole, and its application."""

import copy
import random
import subprocess

import pytest
from lxml import etree

from broker.formats.reading import Fate, FormatError
from broker.model.resources import Needs, Resources
from broker.model.spec import IfExists, Input, JobSpec, Limit, Output, Stream
from tests.formats.jsdl_documents import (
    EVERYTHING,
    NAMESPACES,
    document,
    exact,
    job,
    needs_corpus,
    posix,
    read,
    refusal,
    schema_errors,
    spmd,
    staging,
    warnings_of,
)


def test_every_element_reaches_the_job():
    reading = read(EVERYTHING, strict=True)
    assert reading.warnings == []
    assert reading.jobs == [
        JobSpec(
            command=("./run.sh", "-n", "/data/ref.pdb"),
            name="fold",
            env={"MODE": "fast"},
            resources=Resources(
                nodes=2,
                tasks_per_node=4,
                memory_per_node=2**30,
                memory_total=2**32,
                gpus_per_node=2,
                walltime_s=3600,
                exclusive=True,
            ),
            needs=Needs(
                hosts=("alpha", "beta/n1"),
                arch="x86_64",
                os="linux",
                software=("gromacs/2024",),
                account="proj42",
                requires='(os_version == "6.1" || os_version == "6.1[.-]*") && network_mbps >= 1000'
                " && virtual_memory_mb >= 2048 && virtual_memory_mb >= 4096 && disk_mb >= 2 && disk_mb >= 4"
                ' && disk_mb >= 1 && cpu_mhz >= 2000 && cpu_mhz <= 3000 && user == "me" && group == "lab"',
            ),
            limits={
                Limit.FILE_SIZE: 1,
                Limit.CORE_SIZE: 0,
                Limit.DATA_SIZE: 3,
                Limit.LOCKED_MEMORY: 4,
                Limit.OPEN_FILES: 5,
                Limit.STACK_SIZE: 6,
                Limit.CPU_TIME: 6000,
                Limit.PROCESSES: 8,
                Limit.VIRTUAL_MEMORY: 9,
            },
            workdir="work",
            inputs=(
                Input("scripts/run.sh", "run.sh", executable=True),
                Input("ftp://me:s3cret@example.invalid/in.txt", "in.txt"),
            ),
            outputs=(
                Output("out.txt", "/results/out.txt", if_exists=IfExists.APPEND),
                Output("err.txt", optional=True),
            ),
            stdin=Stream("in.txt", at_site=True),
            stdout=Stream("out.txt", at_site=True),
            stderr=Stream("err.txt", at_site=True),
            labels={"description": "A test", "annotation": "one"},
        )
    ]


def test_every_element_has_a_fate_at_its_line():
    elements = read(EVERYTHING).elements
    in_file = [(each.sourceline, etree.QName(each).localname) for each in etree.fromstring(EVERYTHING).iter()]
    assert [(each.line, each.name.removeprefix("broker:")) for each in elements] == in_file
    assert [each.name for each in elements if each.fate is Fate.IGNORED] == ["Description", "FileSystemType"]
    assert "s3cret" not in repr(elements)


def test_arguments_arrive_as_written():
    words = ["", " a  b ", "$(id) `id` 'q' \"q\" ; *", "日本語", "{index}", "~/x"]
    arguments = "".join(f"<p:Argument>{word}</p:Argument>" for word in [*words, "a\tb\nc &amp; &lt;"])
    spec = job(posix(arguments + '<p:Environment name="A"> x\ny </p:Environment>', " /bin/echo\n"))
    assert spec.command == ("/bin/echo", *words, "a b c & <")
    assert spec.env == {"A": " x\ny "}


def test_home_is_filled_in_at_the_site_and_text_stays_text():
    rest = (
        '<p:Argument>-c</p:Argument><p:Argument>printf "%s|" "$0" "$@" "$DATA"</p:Argument>'
        "<p:Argument filesystemName='HOME'>$(id) 'x'</p:Argument><p:Argument/>"
        + "<p:Argument>*</p:Argument>" * 8
        + "<p:Environment name='DATA' filesystemName='HOME'/>"
    )
    spec = job(posix(rest, "/bin/sh"))
    printed = subprocess.run(spec.command, env={"HOME": "/my home"}, capture_output=True, text=True).stdout
    assert printed == "/my home/$(id) 'x'||" + "*|" * 8 + "/my home|"


@pytest.mark.parametrize(
    ("executable", "program", "software"),
    [(None, "blast", ("blast/2",)), ("blastn", "blastn", ("blast/2",)), ("/opt/blastn", "/opt/blastn", ())],
)
def test_an_application_by_name(executable, program, software):
    name = "<ApplicationName>blast</ApplicationName><ApplicationVersion>2</ApplicationVersion>"
    reading = read(document(posix("<p:Argument>-h</p:Argument>", executable, before=name)))
    assert (reading.jobs[0].command, reading.jobs[0].needs.software) == ((program, "-h"), software)
    assert bool(reading.warnings) == (not software)


def test_one_file_for_output_and_errors_joins_them():
    spec = job(posix("<p:Output>log</p:Output><p:Error>log</p:Error>"))
    assert (spec.stdout.path, spec.stderr, spec.join_streams) == ("log", None, True)


def test_an_hpc_profile_job_in_a_bes_request():
    application = "<h:HPCProfileApplication><h:Executable>a</h:Executable></h:HPCProfileApplication>"
    definition = document(f"<Application>{application}</Application>")
    request = (
        f'<CreateActivity xmlns="urn:bes"><ActivityDocument>{definition}</ActivityDocument></CreateActivity>'
    )
    reading = read(f'<e:Envelope xmlns:e="urn:soap"><e:Header/>\n<e:Body>{request}</e:Body></e:Envelope>')
    assert reading.jobs == read(request).jobs == [JobSpec(("a",))]
    assert (3, "Executable") in [(each.line, each.name) for each in reading.elements]
    assert "takes one" in refusal(request.replace(definition, definition * 2)).problem


def test_our_own_elements():
    spec = job(
        posix(executable="a", before="<ApplicationName>a</ApplicationName>")
        + f"<Resources>{exact('IndividualDiskSpace', 1)}<broker:Queue> long </broker:Queue>"
        "<broker:Features>avx2 ib</broker:Features><broker:Requires>a || b</broker:Requires></Resources>"
        "<broker:Software>b</broker:Software><broker:Hold>true</broker:Hold>"
        '<broker:Labels>{"team": "x"}</broker:Labels>'
    )
    assert spec.needs == Needs(queue="long", software=("a", "b"), requires="disk_mb >= 1 && (a || b)")
    assert (spec.resources.features, spec.hold, spec.labels) == (("avx2", "ib"), True, {"team": "x"})


TWO_CPUS = f"<Resources>{exact('TotalCPUCount', 2)}</Resources>"


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (TWO_CPUS + posix(), "out of order"),
        (posix() + TWO_CPUS.replace("Exact", "exact"), "letter case"),
        (posix() + "<Resources><TotalCPUCount>2</TotalCPUCount></Resources>", "bare number"),
        (posix(before=exact("TotalCPUCount", 2)), "move it to Resources"),
        (posix().replace("p:", "") + TWO_CPUS, "wrong namespace"),
        (posix().replace("<Application", '<Application colour="red"') + TWO_CPUS, "colour"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_unambiguous_draws_a_warning_unless_strict(body, warning):
    reading = read(document(body))
    assert reading.jobs == [job(posix() + TWO_CPUS)]
    assert [(each.line, warning in each.message) for each in reading.warnings] == [(2, True)]
    assert warning in refusal(document(body), strict=True).problem


def test_a_document_in_no_namespace():
    reading = read(document(posix()).replace(NAMESPACES, "").replace("p:", ""))
    assert reading.jobs == [JobSpec(("/bin/true",))]
    assert "wrong namespace" in warnings_of(reading)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (posix() + "<Resources><v:Licence>x</v:Licence></Resources>", "extension (urn:vendor)"),
        (posix("<p:Arguments>x</p:Arguments>"), "did you mean Argument?"),
        ("<Application><Executable>a</Executable></Application>", "move it to POSIXApplication"),
        (posix("<p:Executable>b</p:Executable>"), "second Executable"),
        (posix("<p:Argument>a</p:Argument>", None), "names no program"),
        (posix("<p:Argument>a<b/></p:Argument>"), "holds an element"),
        (posix("-v"), "loose text"),
        (posix('<p:Argument template="Input"/>'), "Grisu template"),
        (posix('<p:Environment name="a-b">x</p:Environment>'), "cannot name a variable"),
        (posix('<p:Environment name="A">x</p:Environment><p:Environment name="A"/>'), "two values"),
        (posix("<p:WallTimeLimit>1h</p:WallTimeLimit>"), "whole number"),
        (posix("<p:ThreadCountLimit>4</p:ThreadCountLimit>"), "cannot be set"),
        (posix("<p:PipeSizeLimit>4</p:PipeSizeLimit>"), "cannot be set"),
        (posix(before="<h:HPCProfileApplication/>"), "keep one application"),
        (posix(before="<ApplicationVersion>1</ApplicationVersion>"), "no ApplicationName"),
        (spmd("", "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/PVM"), "no launcher"),
        (posix() + "<broker:Gpus>1</broker:Gpus>", "did you mean broker:Gpu"),
        (posix() + "<broker:Nodes>0</broker:Nodes>", ">= 1"),
        (posix() + "<broker:Requires>a ==</broker:Requires>", "column 5"),
        (posix() + "<broker:Env>" + "[" * 5000 + "</broker:Env>", "cannot be read"),
        (posix() + "<broker:Hold>1</broker:Hold>" * 2, "twice"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(body, cause):
    error = refusal(document(body))
    assert error.line == 2 and cause in error.problem


SWEEP = """<s:Sweep><s:Assignment><s:DocumentNode><s:Match>substring(//p:Argument[1], 1, 1)</s:Match>
</s:DocumentNode><f:LoopDouble start="1" end="2" step="0.5"><f:Exception>1</f:Exception></f:LoopDouble>
</s:Assignment></s:Sweep>"""
SEEDS = [
    EVERYTHING,
    document(
        spmd("<m:NumberOfProcesses>2</m:NumberOfProcesses><m:ProcessesPerHost>1</m:ProcessesPerHost>")
        + TWO_CPUS
        + staging("a", "b", "c", system="TMP", delete="true")
    ),
    document(posix("<p:Argument>a</p:Argument>"), SWEEP),
]
TEXTS = [
    "",
    " ",
    "0",
    "-1",
    "2",
    "2.5",
    "1e400",
    "INF",
    "NaN",
    "9" * 5000,
    "..",
    "/",
    "~",
    "a b",
    '"',
    "true",
    "²",
]
TEXTS += ["file:", "x://[", "%ff", "{", "//*", "/", "//@*", "//*[", "count(*)", "//p:Argument/text()", "1e99"]


def mutants(seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        root = etree.fromstring(chance.choice(SEEDS))
        for _ in range(chance.randint(1, 2)):
            elements = list(root.iter())[1:] or [etree.SubElement(root, "a")]
            one, other = chance.choice(elements), chance.choice(elements)
            match chance.randrange(6):
                case 0:
                    one.getparent().remove(one)
                case 1:
                    one.addnext(copy.deepcopy(other))
                case 2:
                    one.tag = other.tag
                case 3:
                    one.set(chance.choice([*one.attrib, "name", "epsilon"]), chance.choice(TEXTS))
                case _:
                    one.text = chance.choice(TEXTS)
        yield etree.tostring(root)


def accepts(data, strict=False):
    try:
        return bool(read(data, strict).jobs)
    except FormatError as error:
        assert error.line and "; " in error.problem
        return False


def test_a_mutated_document_is_read_or_refused_with_line_and_fix():
    assert 200 < sum(map(accepts, mutants(1, 1200))) < 1000


def test_damaged_bytes_are_read_or_refused():
    chance, accepted = random.Random(2), 0
    for _ in range(500):
        data = bytearray(chance.choice(SEEDS).encode())
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 30])] = chance.choice([b"", b"<", b"&", b"\xff", b"\0", b"x"])
        accepted += accepts(bytes(data))
    assert 0 < accepted < 250


@needs_corpus
def test_strict_agrees_with_the_schemas_on_mutated_documents():
    verdicts = set()
    for data in mutants(3, 700):
        if b"Sweep" not in data and accepts(data):
            strict, valid = accepts(data, strict=True), not schema_errors(data)
            assert valid or not strict, schema_errors(data)
            verdicts.add((strict, valid))
    assert {(True, True), (False, False)} <= verdicts
