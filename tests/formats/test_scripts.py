from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from broker.formats.reading import Fate
from broker.formats.scripts import translate_options
from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.placeholders import expand
from broker.model.spec import Alert, Array, Dependency, Fact, JobSpec, Notice, Stream, Workplace
from broker.model.units import GIB, MIB
from tests.formats.text_formats import NOW, SAMPLES, only_job, read, refusal, run, stated


def sample(name, **options):
    return only_job((SAMPLES / name).read_text(), path=f"jobs/{name}", **options)


def script(*lines):
    return "\n".join(["#!/bin/sh", *lines, "true", ""])


def moment(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


def test_slurm_script():
    job = sample("slurm.sh")
    assert job.command == ("/bin/bash", "-l", "./slurm.sh")
    assert stated(job.resources) == {
        "nodes": 2,
        "tasks_per_node": 4,
        "cpus_per_task": 2,
        "memory_total": 8 * GIB,
        "walltime_s": 36000,
        "gpus_per_node": 2,
        "gpu_type": "a100",
        "features": ["ib", "avx2"],
    }
    assert stated(replace(job.needs, directives=None)) == {
        "queue": "long",
        "account": "proj42",
        "schedulers": ["slurm"],
        "submit_args": ["--time-min=5:00"],
    }
    assert job.notice == Notice(("me@example.org",), on_start=True, on_done=False)
    assert (job.begin, job.after, job.launch) == (moment(2030, 3, 17, 18), (Dependency("7"),), False)
    member = expand(job, JobId(12, 5))
    assert (member.stdout, member.join_streams) == (Stream("logs/fold-12_5.out"), True)
    bounds = {"COUNT": "3", "MIN": "1", "MAX": "9", "STEP": "4"}
    assert member.env == {"MODE": "fast"} | {f"SLURM_ARRAY_TASK_{key}": each for key, each in bounds.items()}


def test_pbs_pro_script():
    job = sample("pbspro.sh")
    assert stated(job.resources) == {
        "nodes": 2,
        "tasks_per_node": 4,
        "cpus_per_task": 2,
        "memory_per_node": 4 * GIB,
        "gpus_per_node": 2,
        "walltime_s": 36000,
        "exclusive": True,
    }
    assert (job.needs.schedulers, job.env, job.retries) == (("pbs",), {"OMP_NUM_THREADS": "2"}, 1)
    assert (job.stdout, job.join_streams) == (Stream("logs/fold.{broker.index}"), True)
    assert job.begin == moment(2030, 3, 18, 12)


def test_torque_script():
    job = sample("torque.sh")
    assert stated(job.resources) == {
        "nodes": 2,
        "tasks_per_node": 8,
        "memory_total": 8 * GIB,
        "gpus_per_node": 2,
        "walltime_s": 36000,
        "features": ["ib"],
    }
    assert (job.command, job.needs.schedulers) == (("/bin/sh", "./torque.sh"), ("torque",))
    assert job.env == {"MODE": "fast", "LIST": "a,b"}
    assert job.after == (Dependency("7"), Dependency("8"), Dependency("9", any_end=True))
    assert job.stdout == Stream("fold.out-{broker.index}")
    assert job.stderr == Stream("/scratch/torque.sh.err-{broker.index}", at_site=True)


def test_grid_engine_script():
    job = sample("gridengine.sh")
    assert job.command == ("/bin/bash", "./gridengine.sh")
    assert stated(job.resources) == {"cpus_per_task": 8, "memory_total": 4 * GIB, "walltime_s": 36000}
    assert stated(replace(job.needs, directives=None)) == {
        "queue": "long",
        "hosts": ["n1"],
        "arch": "x86_64",
        "os": "linux",
        "account": "proj42",
        "schedulers": ["gridengine"],
        "submit_args": ["-soft", "-l", "ssd=true", "-hard"],
    }
    assert expand(job, JobId(12, 5)).stdout == Stream("fold.12.5", append=True)
    assert (job.priority, job.after) == (-10, (Dependency("7", any_end=True),))
    bounds = {"SGE_TASK_FIRST": "1", "SGE_TASK_LAST": "9", "SGE_TASK_STEPSIZE": "4"}
    assert expand(job, JobId(12, 5)).env == bounds


def test_lsf_script():
    job = sample("lsf.sh")
    assert stated(job.resources) == {
        "tasks": 16,
        "tasks_per_node": 8,
        "memory_total": 8 * GIB,
        "gpus_per_node": 2,
        "walltime_s": 36000,
    }
    assert (job.name, job.notice) == ("fold", Notice(("me@example.org",)))
    assert (job.stdout, job.stderr) == (
        Stream("fold.{broker.array}.{broker.index}"),
        Stream("fold.err", append=True),
    )
    assert job.after == (Dependency("7"), Dependency("8", any_end=True))


@pytest.mark.parametrize("name", ["slurm.sh", "pbspro.sh", "torque.sh", "gridengine.sh", "lsf.sh"])
def test_a_portable_array_runs_anywhere_and_sees_its_index(name, tmp_path):
    job = sample(name, portable=True)
    assert (job.needs.schedulers, job.needs.submit_args) == ((), ())
    assert (list(job.array.indices), job.array.throttle, job.array.index_name) == ([1, 5, 9], 2, None)
    facts = {Fact.INDEX: "5", Fact.WORKDIR: str(tmp_path)}
    variables = {alias: facts.get(fact, "1") for alias, fact in (job.aliases | job.fallback_aliases).items()}
    assert run(job, tmp_path, **variables).stdout.splitlines()[-1].split()[0] == "5"


@pytest.mark.parametrize(
    ("directive", "resources"),
    [
        ("#SBATCH -t 90", {"walltime_s": 5400}),
        ("#SBATCH -t 1:30", {"walltime_s": 90}),
        ("#SBATCH -t 48:0:0", {"walltime_s": 172800}),
        ("#SBATCH -t 2-1", {"walltime_s": 176400}),
        ("#SBATCH -t 0:10", {"walltime_s": 10}),
        ("#SBATCH -t 00:00:00", {}),
        ("#SBATCH --mem=4000 --nodes=2-4", {"memory_per_node": 4000 * MIB, "nodes": 2}),
        ("#SBATCH --cpus-per-t 3 --exclusive", {"cpus_per_task": 3, "exclusive": True}),
        ("#SBATCH -G 4 -N 2", {"nodes": 2, "gpus_per_node": 2}),
        ("#SBATCH --gpus-per-task=1 -N 1 -n 3", {"nodes": 1, "tasks": 3, "gpus_per_node": 3}),
        (
            "#SBATCH --mem-per-cpu=1G --cpus-per-gpu=3 --gpus=2",
            {"gpus_per_node": 2, "cpus_per_task": 6, "memory_total": 6 * GIB},
        ),
        ("#SBATCH --mem-per-gpu=1G --gres=gpu:2", {"gpus_per_node": 2, "memory_per_node": 2 * GIB}),
        ("#PBS -l select=32:ncpus=1:mem=1GB", {"tasks": 32, "memory_total": 32 * GIB}),
        ("#PBS -lncpus=48,mem=190GB,wd", {"cpus_per_task": 48, "memory_total": 190 * GIB}),
        ("#PBS -l nodes=1:ppn=4+1:ppn=4", {"nodes": 2, "tasks_per_node": 4}),
        ("#PBS -l vmem=2gb,walltime=30:00", {"memory_total": 2 * GIB, "walltime_s": 1800}),
        ("#$ -l mem_free=1G,h_vmem=2G -pe ompi 4", {"tasks": 4, "memory_total": 8 * GIB}),
        ("#$ -pe omp* 4-8 -l gpu=true,h_rt=90", {"cpus_per_task": 4, "gpus_per_node": 1, "walltime_s": 90}),
        ("#BSUB -W30 -n 4 -R span[hosts=1]", {"walltime_s": 1800, "cpus_per_task": 4}),
        ("#BSUB -W 23:59 -M 2000", {"walltime_s": 86340, "memory_per_node": 2000 * MIB}),
    ],
)
@pytest.mark.parametrize("portable", [False, True])
def test_units_and_shapes(directive, resources, portable):
    assert stated(only_job(script(directive), portable=portable).resources) == resources


@pytest.mark.parametrize(
    ("directive", "words"),
    [
        ("#SBATCH --signal R:USR1@60", ["--signal", "R:USR1@60"]),
        ("#BSUB -wa CHKPNT", ["-wa", "CHKPNT"]),
        ("#SBATCH --brand-new 'a; b'", ["--brand-new", "a; b"]),
        ("#SBATCH -C '[a|b]'", ["-C", "[a|b]"]),
        ("#SBATCH --mem=0", ["--mem=0"]),
        ("#PBS -l walltime=60,filesystems=home:eagle", ["-l", "filesystems=home:eagle"]),
        ("#PBS -l select=2:system=big", ["-l", "select=2:system=big"]),
        ("#$ -l h_rt=60,medium", ["-l", "medium"]),
        ("#BSUB -alloc_flags smt4", ["-alloc_flags", "smt4"]),
        ("#BSUB -R 'select[gpu] span[hosts=1]'", ["-R", "select[gpu]"]),
        ("#BSUB -R rusage[mem=5]", ["-R", "rusage[mem=5]"]),
    ],
)
def test_what_only_its_scheduler_knows_is_passed_there_and_refused_elsewhere(directive, words):
    reading = read(script(directive))
    needs = reading.jobs[0].needs
    kept = [each for each in needs.directives.items if not each.translated] if needs.directives else []
    assert [*needs.submit_args, *(word for each in kept for word in each.words)] == words
    assert [each.line for each in reading.elements if each.fate is Fate.PASSED] == [2]
    assert refusal(script(directive), portable=True).line == 2


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("#SBATCH -N NB_NODE", "whole number"),
        ("#SBATCH --account=[budget code]", "not an option"),
        ("#SBATCH --account=", "empty"),
        ("#SBATCH \u2013N 2", "not an option"),
        ("#SBATCH -J 'open", "quotes"),
        ("#SBATCH --array=1-1000000000", "at most"),
        ("#SBATCH --dependency=singleton", "cannot be waited for"),
        ("#SBATCH --clusters=other", "--site"),
        ("#SBATCH -o /scratch/%u/out", "%u cannot be filled in"),
        ("#SBATCH -N 4 -n 2", "cannot fill"),
        ("#SBATCH --begin=2030-02-30", "no such date"),
        ("#PBS -J 1-5 -t 1-9", "array already"),
        ("#PBS -J 1-X", "index range"),
        ("#PBS -P", "lacks its value"),
        ("#PBS -W depend=afterok:12.server", "broker job"),
        ("#PBS -I", "terminal"),
        ("#$ -pe omp* ncores", "whole number"),
        ("#$ -l h_rt=soon", "not a time"),
        ("#$ -wd ../up", "outside"),
        ("#BSUB -w 'exit(7)'", "cannot be waited for"),
    ],
)
def test_refusals_name_line_and_cause(directive, cause):
    error = refusal(script("", directive))
    assert error.line == 3
    assert cause in error.problem


@pytest.mark.parametrize(
    "line", ["#SBACTH -t 5", "#sbatch -t 5", "# SBATCH -t 5", "#SBATCH-t 5", "#PSB -l a=1", "# $ -cwd"]
)
def test_a_misspelt_prefix_draws_a_warning_and_has_no_effect(line):
    reading = read(script(line))
    assert [(each.line, "misspelt" in each.message) for each in reading.warnings] == [(2, True)]
    assert (stated(reading.jobs[0].resources), stated(reading.jobs[0].needs)) == ({}, {})


@pytest.mark.parametrize(
    ("line", "meant"), [("#SBATCH --tiem=5", "--time"), ("#PBS -l waltime=5", "-l walltime")]
)
def test_a_misspelt_option_draws_a_guess(line, meant):
    assert f"did you mean {meant}?" in read(script(line)).warnings[0].message
    assert f"did you mean {meant}?" in refusal(script(line), portable=True).problem


@pytest.mark.parametrize(
    "line", ["##SBATCH -t 5", "# sbatch --array=1-5 job.sh", "#$Id$", "# NOTE -x is on", "qsub -l a"]
)
def test_comments_do_not_make_a_batch_script(line):
    assert read(script(line)) is None


@pytest.mark.parametrize(
    ("first", "late", "walltime"), [("#SBATCH -J a", "#SBATCH -t 1", None), ("#$ -N a", "#$ -l h_rt=60", 60)]
)
def test_a_late_directive_draws_a_warning_and_counts_as_at_its_scheduler(first, late, walltime):
    reading = read(script(first, "date", late))
    assert [each.line for each in reading.warnings] == [4]
    assert reading.jobs[0].resources.walltime_s == walltime


def test_of_two_schedulers_the_first_is_read():
    reading = read(script("#PBS -l walltime=60", "#SBATCH -t 5"))
    assert (reading.jobs[0].needs.schedulers, reading.jobs[0].resources.walltime_s) == (("pbs", "torque"), 60)
    assert [(each.line, each.fate) for each in reading.elements] == [(2, Fate.USED), (3, Fate.IGNORED)]


def test_the_body_is_checked_for_what_will_be_missing():
    text = script(
        "#SBATCH -n 2", "echo $SLURM_ARRAY_TASK_ID $SLURM_NTASKS", "srun a ${SLURM_NODELIST}", "# srun"
    )
    assert [each.line for each in read(text).warnings] == [3]
    warnings = read(text, portable=True).warnings
    assert [(each.line, each.message.split()[0]) for each in warnings[1:]] == [
        (4, "srun"),
        (4, "SLURM_NODELIST"),
    ]


def test_what_a_launcher_needs_is_not_overridden():
    job = only_job(script("#SBATCH -n 2"))
    assert "SLURM_JOB_ID" in job.fallback_aliases.keys() - job.aliases.keys()
    assert "SGE_TASK_ID" not in only_job(script("#$ -pe mpi 8")).aliases
    assert "SGE_TASK_ID" in only_job(script("#$ -pe smp 8")).aliases


@pytest.mark.parametrize(
    ("directive", "workplace", "workdir", "stdout"),
    [
        ("#SBATCH -o out -D /work", Workplace.SITE_DIR, "/work", Stream("out", at_site=True)),
        ("#SBATCH -o out -D run/", Workplace.STAGED, "run", Stream("run/out")),
        ("#SBATCH --out=%N-%j.out", Workplace.STAGED, None, Stream("node-{broker.id}.out")),
        ("#$ -o . -N a -cwd", Workplace.STAGED, None, Stream("a.o{broker.id}", append=True)),
        ("#$ -o $HOME/a -wd $HOME/run", Workplace.SITE_DIR, "run", Stream("~/a", at_site=True, append=True)),
        ("#PBS -d $PBS_O_WORKDIR -o out", Workplace.STAGED, None, Stream("out")),
        ("#PBS -j eo -e both", Workplace.STAGED, None, Stream("both")),
        ("#PBS -o login1:/tmp/out", Workplace.STAGED, None, Stream("/tmp/out", at_site=True)),
    ],
)
def test_directories_and_streams(directive, workplace, workdir, stdout):
    job = only_job(script(directive))
    assert (job.workplace, job.workdir, job.stdout) == (workplace, workdir, stdout)


def test_times_of_day_are_in_the_users_zone():
    assert only_job(script("#SBATCH -b 18:00"), utc_offset_s=3600).begin == moment(2030, 3, 18, 17)
    assert only_job(script("#SBATCH -b now+2hours")).begin == NOW + 7200


def test_the_interpreter_is_the_shebang_wherever_it_stands_or_the_default():
    assert only_job("#BSUB -n 1\n#!/usr/bin/env python3\n").command == ("/usr/bin/env", "python3", "./job")
    assert only_job("#BSUB -n 1\ndate\n#!/bin/zsh").command == ("/bin/sh", "./job")
    assert only_job("#PBS -N a\ndate").command == ("/bin/bash", "./job")


BARE = JobSpec(("echo", "$HOME"), directory="/work", workplace=Workplace.IN_PLACE, workdir="/elsewhere")


def test_options_alone_are_translated_portably():
    words = "-l h_vmem=1G,mem_free=512M,h_rt=1:00:00,h=n1|n2 -pe smp 4 -q a -P p -p -5"
    words += " -shell no -b y -V -w e -cwd"
    job = translate_options("gridengine", words.split(), BARE, environ={"A": "1", "f%%": "() {}"})
    assert stated(job.resources) == {"cpus_per_task": 4, "memory_total": 4 * GIB, "walltime_s": 3600}
    assert stated(job.needs) == {"queue": "a", "hosts": ["n1", "n2"], "account": "p"}
    assert (job.command, job.env, job.priority) == (BARE.command, {"A": "1"}, -5)
    assert (job.workplace, job.workdir, job.aliases) == (Workplace.IN_PLACE, "/work", {})


def test_shell_yes_hands_the_command_to_a_shell():
    assert translate_options("gridengine", ["-shell", "yes"], BARE).command == ("/bin/sh", "-c", "echo $HOME")


@pytest.mark.parametrize(
    ("scheduler", "words"),
    [("slurm", "--mem=1G -t 60"), ("torque", "-l mem=1gb,walltime=3600"), ("lsf", "-M 1GB -W 1:00")],
)
def test_every_dialect_can_be_translated(scheduler, words):
    resources = translate_options(scheduler, words.split(), BARE).resources
    assert (resources.total_memory, resources.walltime_s) == (GIB, 3600)


@pytest.mark.parametrize(
    ("words", "named"), [("-frob 1", "^-frob: "), ("-l tape=1", "^-l tape: "), ("-q", "^-q ")]
)
def test_an_option_that_cannot_be_translated_is_named(words, named):
    with pytest.raises(InvalidError, match=named):
        translate_options("gridengine", words.split(), BARE, portable=True)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(
    ("directive", "alert", "walltime_s"),
    [
        ("#SBATCH --signal=B:SIGUSR1@90 -t 10", Alert("USR1", 90, "program"), 600),
        ("#SBATCH --signal=15", Alert("TERM", 60, "children"), None),
        ("#SBATCH --signal=USR1@600 -t 5", None, 300),
        ("#$ -notify -l s_rt=0:55:0,h_rt=1:0:0", Alert("USR1", 300), 3600),
        ("#$ -l s_rt=600", Alert("USR1", 60), 660),
        ("#$ -l s_rt=600,h_rt=600", None, 600),
        ("#$ -notify", Alert("USR2", 60), None),
        ("#BSUB -wt 5 -wa USR2 -W 1:00", Alert("USR2", 300), 3600),
    ],
)
def test_broker_sends_the_warning_signal_before_the_time_limit(directive, alert, walltime_s, portable):
    job = only_job(script(directive), portable=portable)
    assert (job.alert, job.resources.walltime_s, job.needs.submit_args) == (alert, walltime_s, ())


SLURM_BOUNDS = {
    f"SLURM_ARRAY_TASK_{key}": each
    for key, each in {"MIN": "5", "MAX": "9", "STEP": "2", "COUNT": "3"}.items()
}


@pytest.mark.parametrize(
    ("directive", "variables"),
    [
        ("#SBATCH -a 1-2", SLURM_BOUNDS),
        ("#SBATCH -t 5", SLURM_BOUNDS),
        ("#$ -cwd", {"SGE_TASK_FIRST": "5", "SGE_TASK_LAST": "9", "SGE_TASK_STEPSIZE": "2"}),
    ],
)
def test_an_array_from_the_command_line_counts(directive, variables):
    array = Array(Indices.parse("5-9:2"))
    uses = " ".join(f"${name}" for name in (*variables, "SLURM_ARRAY_TASK_ID", "SGE_TASK_ID"))
    reading = read(script(directive, f"echo {uses}"), array=array)
    assert expand(replace(reading.jobs[0], array=array), JobId(1, 7)).env == variables
    assert not reading.warnings
