import platform
import random
import tarfile

import pytest
from msgspec.structs import replace

from broker.formats.reading import Fate
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.placeholders import expand
from broker.model.spec import Array, Dependency, Input, Output, Stream, Workplace
from tests.formats.text_formats import SAMPLES, only_job, read, refusal, run

TEMPLATES = {"a.jt": "EXECUTABLE = /bin/true", "bad.jt": "EXECUTABLE = a\nNP = many"}


def test_template():
    reading = read((SAMPLES / "fold.jt").read_text(), path="jobs/fold.jt")
    job = expand(replace(reading.jobs[0], array=Array(Indices.span(0, 9))), JobId(12, 3))
    assert job.command == ("./fold", "-n", "3", "of", "10", "two words", "fast")
    assert (job.name, job.env, job.launch, job.resources.tasks) == (
        "fold",
        {"MODE": "fast", "LIST": "a, b"},
        True,
        4,
    )
    assert job.inputs == (
        Input("jobs/in.3", "in.dat"),
        Input("https://data.example.org/db", "db"),
        Input("/etc/hostname", "hostname"),
        Input("jobs/bin/fold", "fold", executable=True),
    )
    assert job.outputs == (Output("out.dat", "jobs/out.3"), Output("log", "jobs/log"))
    assert (job.stdout, job.stderr) == (Stream("jobs/fold.12.3"), Stream("jobs/stderr.12.3"))
    assert (job.needs.requires, job.needs.rank) == ('ARCH = "x86_64" & CPU_MHZ > 1000', "FREE_MEM_MB")
    assert job.after == (Dependency("7"), Dependency("8"))
    assert [each.line for each in reading.elements] == list(range(2, 15))
    assert [each.name for each in reading.elements if each.fate is Fate.IGNORED] == ["SUSPENSION_TIMEOUT"]


def test_archives_are_unpacked_and_the_program_is_that_of_the_architecture(tmp_path):
    job = only_job("EXECUTABLE = show.${ARCH}\nINPUT_FILES = data.tgz\nARGUMENTS = fold.jt")
    assert job.inputs[1] == Input("show.*", is_pattern=True, executable=True)
    with tarfile.open(tmp_path / "data.tgz", "w:gz") as archive:
        archive.add(SAMPLES / "fold.jt", "fold.jt")
    (tmp_path / f"show.{platform.machine()}").symlink_to("/bin/cat")
    assert run(job, tmp_path).stdout.startswith("# Fold one protein.")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ARGUMENT = 1", "did you mean ARGUMENTS?"),
        ("just words", "KEY = value"),
        ("NP = 0", "whole number"),
        ("TYPE = gang", "single, multiple or mpi"),
        ("REQUIREMENTS = CPU_MHZ >", "column 10"),
        ("INPUT_FILES = a b c", "commas"),
        ("ENVIRONMENT = A", "NAME=value"),
        ("ARGUMENTS = it's", "never closed"),
        ("STDOUT_FILE = out.${ARCH}", "known only once the job runs"),
        ("WRAPPER = mine.sh", "make it the EXECUTABLE"),
        ("ENVIRONMENT = A=x" + ",A=${A}${A}" * 60, "repeat them less"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_of_a_template(line, cause):
    error = refusal(f"EXECUTABLE = /a\nNAME = a\n{line}")
    assert error.line == 3
    assert cause in error.problem


@pytest.mark.parametrize(
    "text", ["NAME=x\necho $NAME\n", "#!/bin/sh\nEXECUTABLE=a\n", "A=1\n", "job a b\nls\nls\n"]
)
def test_a_shell_script_is_neither_template_nor_dag(text):
    assert read(text) is None


def parents_by_name(jobs):
    return {job.name: {jobs[each.sibling].name for each in job.after if each.job is None} for job in jobs}


def test_diamond():
    files = {"flow/fold.jt": (SAMPLES / "fold.jt").read_text()}
    jobs = read((SAMPLES / "diamond.dag").read_text(), path="flow/diamond.dag", files=files).jobs
    assert parents_by_name(jobs) == {"A": set(), "B": {"A"}, "C": {"A"}, "D": {"B", "C"}}
    assert [(job.name, job.retries) for job in jobs] == [("A", 0), ("B", 0), ("C", 3), ("D", 0)]
    assert jobs[0].inputs[-1].source == "flow/bin/fold"


def test_scripts_become_jobs_around_their_node_and_done_nodes_drop_out():
    text = "JOB A gone.jt DONE\nJOB B a.jt\nJOB C a.jt\n"
    text += "script pre B pre.sh $JOB\nSCRIPT POST B /bin/post $RETURN\n"
    jobs = read(f"{text}PARENT A CHILD B\nparent b child c", files=TEMPLATES).jobs
    assert parents_by_name(jobs) == {"B.pre": set(), "B": {"B.pre"}, "B.post": {"B"}, "C": {"B.post"}}
    assert (jobs[0].command, jobs[0].workplace) == (("./pre.sh", "B"), Workplace.IN_PLACE)
    assert jobs[2].command == ("/bin/post", "0")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("PARENT B CHILD A", "A -> B -> A"),
        ("PARENT B CHILD B", "B -> B"),
        ("PARENT B CHILD Z", "no JOB line names Z"),
        ("PARENT A B", "CHILD"),
        ("JOB a a.jt", "already a job, from line 1"),
        ("JOB C gone.jt", "gone.jt does not exist"),
        ('VARS A x="1"', "cannot be honoured"),
        ("RETRY A 3 UNLESS-EXIT 2", "RETRY NAME NUMBER"),
        ("PARENT" + " A" * 1000 + " CHILD" + " B" * 1000, "at most 500,000"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_of_a_dag(line, cause):
    error = refusal(f"JOB A a.jt\nJOB B a.jt\nPARENT A CHILD B\n{line}", files=TEMPLATES)
    assert error.line == 4
    assert cause in error.problem


def test_a_fault_in_a_template_names_the_template():
    error = refusal("JOB A bad.jt", files=TEMPLATES)
    assert (error.path, error.line) == ("bad.jt", 2)


def test_any_dag_keeps_its_edges_and_puts_parents_first():
    chance = random.Random(4)
    for _ in range(100):
        names = [f"n{at}" for at in range(chance.randint(1, 12))]
        parents = {
            name: {each for each in names[:at] if chance.random() < 0.3} for at, name in enumerate(names)
        }
        lines = [f"JOB {name} a.jt" for name in names]
        lines += [f"PARENT {' '.join(sorted(own))} CHILD {name}" for name, own in parents.items() if own]
        chance.shuffle(lines)
        jobs = read("\n".join(lines), files=TEMPLATES).jobs
        assert parents_by_name(jobs) == parents
        assert all(each.sibling < at for at, job in enumerate(jobs) for each in job.after)


def test_an_array_from_the_command_line_gives_its_size():
    array = Array(Indices.span(0, 9))
    reading = read("EXECUTABLE = /bin/echo\nARGUMENTS = ${TASK_ID}", array=array)
    job = expand(replace(reading.jobs[0], array=array), JobId(1, 3))
    assert (job.env, reading.warnings) == ({"GW_TOTAL_TASKS": "10", "GW_MAX_PARAM": "9"}, [])


def test_restart_files_are_the_checkpoint_of_a_job_that_is_continued():
    text = "EXECUTABLE = /bin/true\nRESTART_FILES = a.cpt, b.cpt"
    assert only_job(text, continue_until="done").checkpoint == ("a.cpt", "b.cpt")
    assert "--continue-until" in read(text).warnings[0].message
