import pytest

from broker.config.settings import parse_settings
from broker.formats.reading import Fate
from broker.formats.scripts import translate_options
from broker.model.errors import InvalidError
from broker.model.resources import Aspect
from broker.model.spec import JobSpec
from broker.model.units import GIB
from tests.formats.text_formats import only_job, read, refusal, stated

CONFIG = """
[portable.gridengine]
"-l RMEM".as = "--mem-per-cpu {value}"
"-l gpu_type".as = "--gpus {value}"
"-l tmpfs".ignore = true
"-l tmpfs=1T".as = "--feature bigdisk"
[portable.slurm]
"-C=knl".as = "--feature xeon-phi"
"--gres ram".as = "--mem {value}G"
"-A=old".as = "--account alpha/new --account other"
[portable.pbs]
"-l system".as = "--site {value}"
"-l rack".as = "--requires 'rack == \\"{value}\\"'"
[portable.lsf]
"-R select[model]".as = "--feature {value}"
"-R rusage[mem = 8]".as = "--mem-per-cpu 8G"
[portable.queues]
long.as = "--queue alpha/week --queue batch"
short.ignore = true
gpu.as = "--gpus 1"
"""


def mappings_in(text):
    return parse_settings(text, "broker.toml").portable


MAPPINGS = mappings_in(CONFIG)


def translated(directive, mappings=MAPPINGS):
    job = only_job(f"{directive}\ntrue\n", portable=True, mappings=mappings)
    return stated(job.resources) | stated(job.needs)


@pytest.mark.parametrize(
    ("directive", "meaning"),
    [
        ("#$ -l rmem=2G -pe smp 4", {"cpus_per_task": 4, "memory_total": 8 * GIB}),
        ("#$ -l gpu_type=a100,gpu=2", {"gpus_per_node": 2, "gpu_type": "a100"}),
        ("#$ -l tmpfs=10G", {}),
        ("#$ -l tmpfs=1T", {"features": ["bigdisk"]}),
        ("#SBATCH --constraint knl", {"features": ["xeon-phi"]}),
        ("#SBATCH --gres=gpu:2,ram:3", {"gpus_per_node": 2, "memory_per_node": 3 * GIB}),
        ("#SBATCH -A old", {"account": "other", "site_accounts": ["alpha/new"]}),
        ("#SBATCH -A dept/proj", {"account": "dept/proj"}),
        ("#PBS -l nodes=2:system=alpha", {"nodes": 2, "tasks_per_node": 1, "sites": ["alpha"]}),
        ("#PBS -l rack=r1", {"requires": 'rack == "r1"'}),
        ("#BSUB -R 'select[model == gold && ncpus>8]'", {"features": ["gold"], "requires": "cpus>8"}),
        ("#BSUB -n 2 -R rusage[mem=8]", {"tasks": 2, "memory_total": 16 * GIB}),
        ("#PBS -q long", {"queues": ["batch", "alpha/week"]}),
        ("#$ -q short", {}),
        ("#SBATCH -p gpu", {"gpus_per_node": 1}),
        ("#SBATCH -p gpu --gres=gpu:4", {"gpus_per_node": 4}),
        ("#SBATCH -p long,x", {"queues": ["batch", "x", "alpha/week", "alpha/x"]}),
    ],
)
def test_a_mapping_translates(directive, meaning):
    assert translated(directive) == meaning


@pytest.mark.parametrize(
    ("directive", "meaning"),
    [
        ("#SBATCH -x n1,n2", {"requires": '!(machine == "n1" || machine == "n2")'}),
        ("#SBATCH -C 'a|b'", {"requires": "a || b"}),
        ("#SBATCH --cores-per-socket=8", {"requires": "cores_per_socket >= 8"}),
        ("#SBATCH --ntasks-per-gpu=2 --gres=gpu:3", {"gpus_per_node": 3, "tasks_per_node": 6}),
        ("#$ -l h=!n1&!n2", {"requires": '!(machine == "n1" || machine == "n2")'}),
        ("#$ -l h=gpu*", {"requires": 'machine == "gpu*"'}),
        ("#PBS -l feature=ib", {"features": ["ib"]}),
        ("#BSUB -R 'hname != n1'", {"requires": '!(machine == "n1")'}),
        ("#BSUB -R 'select[mem>4GB]'", {"memory_per_node": 4 * GIB}),
    ],
)
def test_what_means_the_same_everywhere_needs_no_mapping(directive, meaning):
    assert translated(directive, {}) == meaning
    native = only_job(f"{directive}\n").needs
    assert native.requires is None
    assert native.submit_args or not all(each.translated for each in native.directives.items)


@pytest.mark.parametrize(
    ("directive", "meaning"),
    [
        ("#$ -l xmem=2G,ssd,scratch=1G", {"memory_total": 2 * GIB, "features": ["ssd"]}),
        ("#SBATCH --licenses=x --gres=tmp:5 --mem=0 -M beta", {"exclusive": True, "sites": ["beta"]}),
        ("#SBATCH -C '[a*1&b  \"c\\]'", {}),
        ("#PBS -l nodes=1:cpu_type=x -W a.b=1", {"nodes": 1, "tasks_per_node": 1, "features": ["x"]}),
        (
            "#PBS -l select=1:ncpus=2:mem=1gb+2:ncpus=8:mpiprocs=4",
            {"nodes": 3, "tasks_per_node": 4, "cpus_per_task": 2, "memory_per_node": GIB},
        ),
        ("#BSUB -M 30 -R 'select[a10 || a30]'", {"memory_per_node": 30 * GIB, "requires": "a10||a30"}),
        ("#BSUB -R 'rusage[tmp=5]' -R avx -gpu gmem=1G", {"features": ["avx"], "gpus_per_node": 1}),
        ("#BSUB -R '2*{span[hosts=1]}' -R span[block=2] -R 'select[x != 1]'", {}),
    ],
)
def test_one_refusal_gives_all_the_mappings_to_paste(directive, meaning):
    refused = refusal(f"#!/bin/sh\n{directive}\n", portable=True)
    assert refused.line == 2
    assert translated(directive, mappings_in(CONFIG + refused.problem.partition("\n\n")[2])) == meaning


def test_the_reading_tells_what_was_mapped_or_ignored():
    elements = read("#$ -l rmem=2G\n#$ -l tmpfs=1G\n", portable=True, mappings=MAPPINGS).elements
    assert [(each.line, each.fate, each.detail) for each in elements] == [
        (1, Fate.USED, "mapped to --mem-per-cpu 2G"),
        (2, Fate.IGNORED, "the config says so"),
    ]


def test_a_script_that_is_not_translated_is_not_mapped():
    needs = only_job("#$ -l rmem=2G -q long\n", mappings=MAPPINGS).needs
    assert (needs.queue, needs.submit_args) == ("long", ("-l", "rmem=2G"))


def test_slurm_is_told_what_a_mapping_asks_for():
    job = translate_options("slurm", ["-t", "5", "--gres=ram:3"], JobSpec(("x",)), mapped=MAPPINGS)
    standing = job.needs.directives.standing(job.resources)
    assert (Aspect.TIME in standing, Aspect.MEMORY in standing, job.needs.schedulers) == (True, False, ())


@pytest.mark.parametrize(
    ("directive", "complaint"),
    [
        ("#$ -l rmem=lots", "-l rmem is mapped to '--mem-per-cpu {value}': --mem-per-cpu: 'lots' is not a"),
        ("#$ -l 'rmem=1G --site x'", "is not a size"),
        ("#PBS -l 'rack=a\"||\"b'", "cannot be put into a condition"),
        ("#PBS -l system=a,system=b", "another option allows only a"),
        ("#SBATCH -p gpu,long", "differ in more than --queue"),
    ],
)
def test_a_value_that_does_not_suit_its_mapping_is_refused_at_its_line(directive, complaint):
    refused = refusal(f"#!/bin/sh\n{directive}\n", portable=True, mappings=MAPPINGS)
    assert refused.line == 2
    assert complaint in refused.problem


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ('slrum."-x".ignore = true', "did you mean 'slurm'"),
        ("pbs.rmem.ignore = true", 'write an option as in "-l rmem"'),
        ('slurm."-C knl".ignore = true', '"--constraint=knl"'),
        ('queues.a = "--gpus 1"', "give either `as` or `ignore`"),
        ("queues.a.ignore = false", "give either `as` or `ignore`"),
        ('queues.a = { as = "--gpus 1", ignore = true }', "give either `as` or `ignore`"),
        ('queues.a.as = "--gpu 1"', "did you mean --gpus"),
        ('queues.a.as = "--mem 4"', "--mem: '4' is not a size"),
        ('queues.a.as = "--mem {}"', "write {value}"),
        ('queues.a.as = "--time"', "lacks its value"),
        ('slurm = { "-L".ignore = true, "--licenses".ignore = true }', "mapped already"),
    ],
)
def test_a_bad_mapping_is_refused_at_its_line(entry, complaint):
    with pytest.raises(InvalidError, match=r"^broker.toml:2: portable\.") as raised:
        mappings_in(f"[portable]\n{entry}\n")
    assert complaint in str(raised.value)
