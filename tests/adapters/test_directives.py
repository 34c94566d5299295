"""What a batch script's own scheduler is told, after the command line has had its say."""

import shlex

import msgspec
import pytest

from broker.adapters.registry import adapter_class
from broker.adapters.requests import as_written
from broker.matching.layout import lay_out
from broker.model.inventory import Machine, Machines, Queue
from broker.model.resources import Needs
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from tests.adapters.recorded import make_request
from tests.drmaa.test_templates import spec_of
from tests.formats.test_options import applied
from tests.formats.text_formats import only_job

MACHINES = [
    Machine(name=f"n{n}", cpus=64, free_cpus=64, gpus={"a100": 4}, features=("ib",)) for n in range(4)
]
OWN = {
    "slurm": ("--parsable", "--no-requeue", "--job-name=", "--partition=", "--chdir=", "--output="),
    "gridengine": "-w e -r n -b n -S /bin/sh -v PATH -wd / -o /dev/null -e /dev/null",
}


def told(spec, scheduler="slurm", **laid_out):
    """The options of the submit command, without those that every job has."""
    spec = msgspec.json.decode(msgspec.json.encode(spec), type=JobSpec)
    layout, _ = lay_out(
        spec.resources, Queue(name="short", machines=()), Machines(MACHINES), name_hosts=False
    )
    layout = msgspec.structs.replace(layout, **laid_out)
    settings = {"submit_args": spec.needs.submit_args}
    if scheduler == "gridengine":
        settings["parallel_environment"] = "sites"
    written = as_written(spec.shape("me"), layout, scheduler)
    request = make_request(settings, layout=layout, resources=spec.resources, written=written)
    command = adapter_class(scheduler)(SiteSettings(name="a")).submission(request).command
    if scheduler == "slurm":
        words = shlex.split(command.partition("sbatch ")[2].removesuffix(")"))
        return " ".join(word for word in words[:-1] if not word.startswith(OWN[scheduler]))
    return " ".join(shlex.split(command.replace(OWN[scheduler], ""))[6:-1])


def script(directive, line="", **options):
    return applied(line, only_job(f"#!/bin/sh\n{directive}\ntrue\n", **options), batch_script=True)


@pytest.mark.parametrize(
    "words",
    [
        "-N 1 --ntasks-per-node=8",
        "-n 4 --mem-per-cpu=2G",
        "--mem-per-cpu=2G --exclusive",
        "-n 100",
        "-N 2 --exclusive",
        "-N 2-4 -t 1:30 -C ib --nice=5",
        "-n 500 --overcommit",
        "-n 2 --gpus-per-task=1 --comment=x",
    ],
)
def test_slurm_gets_the_scripts_own_words_and_no_others(words):
    assert told(script(f"#SBATCH {words}")) == words


@pytest.mark.parametrize(
    ("words", "line", "expected"),
    [
        ("-n 4 --mem-per-cpu=2G -t 5", "--mem 1G", "--mem=1024M -n 4 -t 5"),
        ("-n 4 --mem-per-cpu=2G", "--cpus 2", "--nodes=1 --ntasks=1 --cpus-per-task=2 --mem-per-cpu=2G"),
        ("--mem=0 -t 0 -C 'a|b'", "--mem 1G --time 1h --feature ib", "--time=60 --constraint=ib --mem=1024M"),
        ("--gres=gpu:2 --tmp=1G", "--gpus 1", "--gres=gpu:1 --tmp=1G"),
        ("--exclusive=user", "--exclusive", "--exclusive"),
        ("-t 5", "--submit-arg --time=7", "-t 5 --time=7"),
        ("-c 2 --mem=0 --nice=-5", "--pack", "--nodes=1 --ntasks=1 --cpus-per-task=2 --mem=0"),
    ],
)
def test_the_command_line_replaces_only_what_it_names(words, line, expected):
    assert told(script(f"#SBATCH {words}", line)) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "-pe own 2-4 -l m_mem_free=1G -l h_rt=90 -l h_cpu=60"),
        ("--cpus 8 --time 1h", "-l h_rt=3600 -pe sites 8 -l m_mem_free=1G -l h_cpu=60"),
        ("--mem 4G", "-l h_vmem=2048M -pe own 2-4 -l h_rt=90 -l h_cpu=60"),
    ],
)
def test_grid_engine_keeps_the_scripts_environment_and_resources(line, expected):
    assert told(script("#$ -pe own 2-4 -l h_rt=90,m_mem_free=1G,h_cpu=60", line), "gridengine") == expected


def test_a_portable_script_is_translated():
    assert told(script("#SBATCH -n 4 --mem-per-cpu=2G", portable=True)) == "--nodes=1 --ntasks=4 --mem=8192M"


def test_cpus_for_each_task_are_named_only_when_asked_for():
    assert told(applied("")) == "--nodes=1 --ntasks=1"
    assert told(applied("--cpus 1")) == "--nodes=1 --ntasks=1 --cpus-per-task=1"


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"native_specification": "--nodes=1 --ntasks-per-node=4"}, "--nodes=1 --ntasks-per-node=4"),
        ({"native_specification": "--tasks 4 -N 2"}, "--nodes=2 --ntasks=4 --ntasks-per-node=2"),
        ({"native_specification": "-t 5 --hint=x", "wct_hlimit": "600"}, "--time=10 --hint=x"),
        (
            {"native_specification": "-t 5 --new", "job_category": "big"},
            "--nodes=1 --ntasks=1 --cpus-per-task=4 --mem=8192M -t 5 --new",
        ),
    ],
)
def test_a_native_specification_is_kept_unless_something_else_has_a_part_in_it(attributes, expected):
    assert told(spec_of(**attributes)) == expected


def test_another_scheduler_gets_the_translation():
    assert told(spec_of(native_specification="-c 4 -t 5"), "gridengine") == "-l h_rt=300 -pe sites 4"


def test_a_job_without_directives_is_stored_as_before():
    assert msgspec.json.encode(Needs(queue="a")) == b'{"queue":"a"}'


@pytest.mark.parametrize("option", ["--mem=1G", "--mem-per-cpu=1G"])
def test_a_scripts_memory_is_left_out_where_the_queue_schedules_none(option):
    spec = script(f"#SBATCH {option}")
    assert option in told(spec)
    assert "--mem" not in told(spec, memory_per_node=None)
