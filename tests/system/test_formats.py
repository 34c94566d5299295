"""One job, written in each format, on real batch systems."""

import pytest

from tests.staging.archives import fill
from tests.system.harness import Installation, lab_site, open_directory, running

pytestmark = pytest.mark.lab

WORK = 'echo "$1 $GREETING $(wc -w <words.txt)" >result.txt; sort -r words.txt >>result.txt\n'
RESULT = "two words hello 3\nc\nb\na\n"
BODY = 'sh work.sh "two words"\n'
PBS_BODY = f"#PBS -v GREETING=hello\ncd $PBS_O_WORKDIR\n{BODY}"
PORTABLE = ("--portable", "--in", "work.sh", "--in", "words.txt")


def staging(name, end):
    return f"""<DataStaging><FileName>{name}</FileName><CreationFlag>overwrite</CreationFlag>
        <{end}><URI>{name}</URI></{end}></DataStaging>"""


def transfer(source, destination):
    return (
        f"<transfer><sourceUrl>{source}</sourceUrl><destinationUrl>{destination}</destinationUrl></transfer>"
    )


FORMATS = {
    "slurm": f"#!/bin/sh\n#SBATCH -J same -t 5 --export=GREETING=hello\n{BODY}",
    "pbs": f"#!/bin/sh\n#PBS -N same -l select=1:ncpus=1,walltime=5:00\n{PBS_BODY}",
    "torque": f"#!/bin/sh\n#PBS -N same -l nodes=1:ppn=1,walltime=300\n{PBS_BODY}",
    "gridengine": f"#!/bin/sh\n#$ -N same -cwd -l h_rt=0:5:0 -v GREETING=hello\n{BODY}",
    "lsf": f'#!/bin/sh\n#BSUB -J same -W 5 -o log -env "GREETING=hello"\n{BODY}',
    "jsdl": f"""<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription>
        <Application><POSIXApplication xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">
        <Executable>/bin/sh</Executable><Argument>work.sh</Argument><Argument>two words</Argument>
        <Environment name="GREETING">hello</Environment><WallTimeLimit>300</WallTimeLimit>
        </POSIXApplication></Application>
        {staging("work.sh", "Source")}{staging("words.txt", "Source")}{staging("result.txt", "Target")}
        </JobDescription></JobDefinition>""",
    "rsl": """&(executable=/bin/sh)(arguments=work.sh "two words")
        (environment=(GREETING hello))(max_wall_time=5)
        (file_stage_in=($(GLOBUSRUN_GASS_URL)HERE/work.sh work.sh)
                       ($(GLOBUSRUN_GASS_URL)HERE/words.txt words.txt))
        (file_stage_out=(result.txt $(GLOBUSRUN_GASS_URL)HERE/result.txt))""",
    "xrsl": """&(executable="/bin/sh")(arguments="work.sh" "two words")(environment=("GREETING" "hello"))
        (wallTime="5 minutes")(inputFiles=("work.sh" "")("words.txt" ""))(outputFiles=("result.txt" ""))""",
    "gram4": f"""<job><executable>/bin/sh</executable><directory>${{GLOBUS_SCRATCH_DIR}}</directory>
        <argument>work.sh</argument><argument>two words</argument>
        <environment><name>GREETING</name><value>hello</value></environment><maxWallTime>5</maxWallTime>
        <fileStageIn>{transfer("site://sgeHERE/work.sh", "file:///${GLOBUS_SCRATCH_DIR}/work.sh")}
        {transfer("site://sgeHERE/words.txt", "file:///${GLOBUS_SCRATCH_DIR}/words.txt")}</fileStageIn>
        <fileStageOut>{transfer("file:///${GLOBUS_SCRATCH_DIR}/result.txt", "site://sgeHERE/result.txt")}</fileStageOut>
        </job>""",
    "gridway": """EXECUTABLE = /bin/sh\nARGUMENTS = work.sh "two words"\nENVIRONMENT = GREETING=hello
INPUT_FILES = work.sh, words.txt\nOUTPUT_FILES = result.txt\n""",
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with open_directory() as shared:
        sites = {name: lab_site(name, shared) for name in ("slurm", "sge")}
        with running(tmp_path_factory.mktemp("formats"), sites) as broker:
            yield broker


def test_every_format_gives_the_same_result_on_slurm_and_grid_engine(daemon, shared):
    submitted = {}
    for site in ("slurm", "sge"):
        for name, text in FORMATS.items():
            broker = Installation(daemon.home, directory := shared / f"{name}-{site}")
            fill(
                directory,
                {"job": text.replace("HERE", str(directory)), "work.sh": WORK, "words.txt": "b\nc\na\n"},
            )
            directory.chmod(0o777)
            options = PORTABLE if text.startswith("#!") else ()
            submitted[name, site] = broker, broker.submit("--site", site, *options, "job")
    found = {}
    for key, (broker, job) in submitted.items():
        view = broker.finish(job)
        found[key] = view.site, view.reason or broker.read("result.txt")
    assert found == {(name, site): (site, RESULT) for name, site in submitted}


def test_a_pbs_array_runs_on_slurm_when_portable(daemon, tmp_path):
    broker = Installation(daemon.home, tmp_path)
    script = """#!/bin/bash
#PBS -N squares -J 1-5:2 -l select=1:ncpus=2:mem=100mb,walltime=00:05:00
#PBS -j oe -o square.^array_index^
cd "$PBS_O_WORKDIR"
echo $((PBS_ARRAY_INDEX ** 2)) "$NCPUS" "$SLURM_CPUS_PER_TASK" $(wc -l <"$PBS_NODEFILE")
"""
    fill(tmp_path, {"job.pbs": script})
    assert "fits no site" in broker.refusal("submit", "job.pbs")
    broker("wait", broker.submit("--portable", "--site", "slurm", "job.pbs"))
    assert [broker.read(f"square.{index}") for index in (1, 3, 5)] == ["1 2 2 1\n", "9 2 2 1\n", "25 2 2 1\n"]


def test_a_diamond_crosses_two_sites_and_survives_a_crash(daemon, shared, tmp_path):
    broker = Installation(daemon.home, tmp_path)
    step = f"""#!/bin/sh
name=$1; shift
echo $name >>{shared}/ran
[ $name = A ] || until [ -e {shared}/gate ] || [ ! -d {shared} ]; do sleep 0.1; done
echo "$name@$BROKER_SITE($(cat /dev/null "$@" | tr -d '\\n'))" >$name.txt
"""
    (shared / "ran").touch()
    (shared / "ran").chmod(0o666)
    nodes = {"A": ("slurm", ""), "B": ("sge", "A.txt"), "C": ("slurm", "A.txt"), "D": ("sge", "B.txt, C.txt")}
    for name, (site, sources) in nodes.items():
        settings = {
            "EXECUTABLE": "step",
            "ARGUMENTS": f"{name} {sources.replace(',', '')}",
            "INPUT_FILES": sources,
            "OUTPUT_FILES": f"{name}.txt",
            "REQUIREMENTS": f'SITE = "{site}"',
        }
        fill(
            tmp_path,
            {f"{name}.jt": "".join(f"{key} = {value}\n" for key, value in settings.items() if value)},
        )
    graph = "".join(f"JOB {name} {name}.jt\n" for name in nodes) + "PARENT A CHILD B C\nPARENT B C CHILD D\n"
    fill(tmp_path, {"step": step, "diamond.dag": graph})
    _, second, third, last = jobs = broker.submit("diamond.dag").split()
    broker.reach(second, "running")
    broker.reach(third, "running")
    broker.reach(last, "waiting", f"waits for job {second}, {third}")
    broker.kill()
    (shared / "gate").touch()
    broker("wait", *jobs)
    assert broker.read("D.txt") == "D@sge(B@sge(A@slurm())C@slurm(A@slurm()))\n"
    assert sorted((shared / "ran").read_text().split()) == list(nodes)
