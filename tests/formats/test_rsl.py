import random
from datetime import UTC, datetime

import pytest

from broker.formats.reading import Fate
from broker.matching.expressions import parse_expression
from broker.model.spec import Input, Limit, Notice, Output, Stream, Workplace
from broker.model.units import GIB
from tests.formats.text_formats import SAMPLES, only_job, read, refusal, run, stated


def test_gram_description():
    reading = read((SAMPLES / "gram.rsl").read_text())
    (job,) = reading.jobs
    assert job.command == ("./fold", "-n", "5", "two words", "it's", 'a"b', "https://data.example.org/set1/x")
    assert stated(job.resources) == {"nodes": 2, "tasks": 4, "memory_total": 2 * GIB, "walltime_s": 5400}
    assert stated(job.needs) == {"queue": "long", "account": "proj42"}
    assert job.inputs == (
        Input("https://data.example.org/set1/in.dat", "in.dat"),
        Input("fold", "fold", executable=True),
    )
    assert job.outputs == (Output("out.dat", "https://data.example.org/set1/out.dat"),)
    assert (reading.format, job.launch, job.env, job.stdout) == (
        "RSL",
        True,
        {"MODE": "fast"},
        Stream("fold.out"),
    )
    assert len(reading.elements) == 15
    assert [(each.line, each.name) for each in reading.elements if each.fate is not Fate.USED] == [
        (12, "two_phase")
    ]


def test_xrsl_description():
    reading = read((SAMPLES / "arc.xrsl").read_text())
    (job,) = reading.jobs
    assert (reading.format, job.name, job.command, job.launch) == ("xRSL", "fold", ("./fold.sh",), False)
    assert stated(job.resources) == {
        "tasks": 4,
        "tasks_per_node": 2,
        "memory_total": 2 * GIB,
        "walltime_s": 5400,
    }
    assert job.inputs == (
        Input("https://data.example.org/in.dat", "in.dat"),
        Input("helper", "helper", executable=True),
        Input("fold.sh", "fold.sh", executable=True),
    )
    assert job.outputs == (Output("results"), Output("big.dat", "sftp://store.example.org/big.dat"))
    assert (job.stdout, job.join_streams, job.limits) == (Stream("fold.out"), True, {Limit.CPU_TIME: 604800})
    assert (job.needs.software, job.retries) == (("APPS/FOLD-1.2",), 2)
    assert job.notice == Notice(("me@example.org",), on_start=True)
    assert job.begin == datetime(2030, 4, 1, 12, tzinfo=UTC).timestamp()
    places = [("alpha", "long"), ("alpha", "debug"), ("gamma", "long")]
    holds = parse_expression(job.needs.requires).holds
    assert [holds({"site": site, "queue": queue}) for site, queue in places] == [True, False, False]


@pytest.mark.parametrize(
    ("clauses", "launch"),
    [
        ("(count=3)", True),
        ("(count=3)(jobtype=single)", False),
        ("(jobtype=mpi)", True),
        ("(count=3)(gmlog=a)", False),
    ],
)
def test_count_starts_copies_only_in_gram(clauses, launch):
    assert only_job(f"&(executable=/a){clauses}").launch is launch


def test_each_member_of_a_multi_request_has_its_own_scope():
    jobs = read("""&(rsl_substitution=(X outer))(queue=long)
        (+(&(rsl_substitution=(X inner))(executable=/$(X))) (&(executable=/$(X))))""").jobs
    assert [(job.command, job.needs.queue) for job in jobs] == [(("/inner",), "long"), (("/outer",), "long")]


def test_of_other_alternatives_the_first_is_used():
    reading = read("&(executable=/a)(|(runtimeenvironment=A)\n(runtimeenvironment=B))")
    assert (reading.jobs[0].needs.software, [each.line for each in reading.warnings]) == (("A",), [2])


def test_variables_of_the_site_are_expanded_there_and_other_text_is_not(tmp_path):
    job = only_job("""&(executable=/bin/sh)(environment=(DATA $(HOME)/data))
        (arguments=-c 'printf "%s\\n" "$DATA" "$@"' sh $(HOME) # "/`id`; it's $HOME" "" "{a}'")""")
    assert run(job, tmp_path, HOME="/h o").stdout.splitlines() == [
        "/h o/data",
        "/h o/`id`; it's $HOME",
        "",
        "{a}'",
    ]
    assert "{a}" not in job.command[2]


def test_files_outside_the_directory_are_moved_there_and_cleaned_up(tmp_path):
    outside, work = tmp_path / "outside", tmp_path / "work"
    job = only_job(f"""&(executable=/bin/sh)(arguments=-c 'cat {outside}; exit 3')(file_clean_up={outside})
        (file_stage_in=(https://example.org/a {outside}))(file_stage_out=({outside} https://example.org/b))""")
    work.mkdir()
    (work / job.inputs[0].name).write_text("data")
    result = run(job, work)
    assert (result.stdout, result.returncode, outside.exists()) == ("data", 3, False)
    assert (work / job.outputs[0].name).read_text() == "data"


def test_a_job_for_another_account_does_not_run(tmp_path):
    result = run(only_job("&(executable=/bin/echo)(arguments=ran)(username=no-such-user)"), tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (1, "", "this job must run as no-such-user\n")


def test_a_directory_is_one_at_the_site():
    job = only_job("&(executable=a.out)(directory=$(HOME)/run)(stdout=$(HOME)/run/out)(stderr=$(HOME)/err)")
    assert (job.workplace, job.workdir, job.command, job.inputs) == (
        Workplace.SITE_DIR,
        "run",
        ("./a.out",),
        (),
    )
    assert (job.stdout, job.stderr) == (Stream("out", at_site=True), Stream("~/err", at_site=True))


def test_streams_may_be_urls():
    job = only_job("&(executable=/a)(stdin=ftp://h/in)(stdout=(ftp://h/1)($(GLOBUSRUN_GASS_URL)/tmp/2))")
    assert (job.inputs, job.stdin) == ((Input("ftp://h/in", ".stdin"),), Stream(".stdin", at_site=True))
    assert job.outputs == (Output(".stdout", "ftp://h/1"), Output(".stdout", "/tmp/2"))


def test_a_missing_operator_is_forgiven_unless_strict():
    assert len(read("(executable=/a)(count=1)").warnings) == 1
    assert "start them with &" in refusal("(executable=/a)(count=1)", strict=True).problem


DOUBLINGS = "".join(f"(V{at + 1} $(V{at})$(V{at}))" for at in range(60))


@pytest.mark.parametrize(
    ("clause", "cause"),
    [
        ("(arguments=a\n\n", "never closed"),
        ('(arguments="a)\n', "never closed"),
        ("(* a\n", "never closed"),
        ("(arguments=-x=1)", "in quotes"),
        ("(arguments=$HOME)", "in quotes"),
        ("(count=2))", "or the end"),
        ("(arguments=$(U))", "$(U) is not defined"),
        ("(max_wal_time=5)", "did you mean maxwalltime?"),
        ("(count=1)(count=2)", "given again"),
        ("(count<4)", "comparison <"),
        ("(wallTime=soon)", "not a time"),
        ("(queue=$(HOME))", "known only once the job runs"),
        ("(gridTime=5)", "wallTime instead"),
        ("(dryrun=yes)", "broker check"),
        ("(subjobStartType=strict-barrier)", "no-barrier"),
        ('(outputFiles=("@list" ""))', "cannot be followed"),
        ('(inputFiles=("../up" ""))', "outside"),
        ("(arguments=" + "(" * 99, "nested"),
        (f"(rsl_substitution=(V0 x){DOUBLINGS})", "expands to more than"),
        ("(+" + "(count=1)" * 10_001 + ")", "at most 10,000 jobs"),
        ("(arguments=" + "a " * 2000 + ")(+" + "(count=1)" * 2000 + ")", "expands to more than"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_line_and_cause(clause, cause):
    error = refusal(f"&(executable=/a)\n{clause}")
    assert error.line == 2
    assert cause in error.problem


def test_any_arguments_survive_any_way_of_quoting():
    chance = random.Random(2)

    def written(word):
        opening = chance.choice(['"', "'", "^%", "^("])
        return opening + word.replace(opening[-1], opening[-1] * 2) + opening[-1]

    for _ in range(300):
        words = ["".join(chance.choices("ab \n\"'^#$()*%=&é", k=chance.randint(0, 6))) for _ in range(3)]
        gap = chance.choice([" ", "\n", " (* x *) "])
        assert only_job(f"&(executable=/a)(arguments={gap.join(map(written, words))})").command[1:] == tuple(
            words
        )


def test_a_relative_source_is_sent_from_where_the_job_is_submitted():
    job = only_job("&(executable=/bin/cat)(count=2)(file_stage_in=(data/in.dat in.dat))")
    assert (job.command, job.inputs) == (("/bin/cat",), (Input("data/in.dat", "in.dat"),))
