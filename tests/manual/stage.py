"""Create the files that the manual's examples mention, and run those examples in a shell."""

import re
import subprocess
import sys
from pathlib import Path

SCRIPTS = {
    "analyse.sh": "cat data/* >analysed",
    "align.sh": 'mkdir aligned && cat "${1:-ref.fa}" >"${2:-aligned/all.bam}"',
    "count.sh": 'echo "$1"',
    "sum.sh": "cat run7/* >summary.csv",
    "prepare.sh": "echo mesh >mesh.dat",
    "solve.sh": "sed 's/^/solved /' mesh.dat >solution.dat",
    "plot.sh": "sed 's/^/plotted /' solution.dat >plot.txt",
    "model.sh": 'echo "rate $1, seed $2" >result.txt',
    "train.sh": 'cat data/* >model.txt && echo "$CUDA_VISIBLE_DEVICES"',
    "report.sh": "true",
    "urgent.sh": "true",
    "simulate": "true",
    "simulate.sh": "if [ -e state.cpt ]; then touch finished; else touch state.cpt; fi",
    "job.sh": "true",
    "batch.sh": "#SBATCH --time=5\necho $SLURM_JOB_ID",
    "old-pbs-job.sh": '#PBS -l nodes=1:ppn=2,walltime=0:05:00\ncd "$PBS_O_WORKDIR" && cat "$PBS_NODEFILE"',
}
DATA = {
    **dict.fromkeys(["data/a.fq", "data/b.fq", "data.txt", "params/a.toml", "served/ref.fa"], "a line\n"),
    **dict.fromkeys(["part1.txt", "part2.txt", "part3.txt", "run7/a", "proxy", "token"], "a line\n"),
    "samples.tsv": "sample\treads\nliver\tdata/a.fq\nkidney\tdata/b.fq\n",
    "samples.csv": "sample,reads\nliver,data/a.fq\nkidney,data/b.fq\n",
    "job.rsl": "&(executable=/bin/true)",
    "job.jsdl": """<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription><Application>
        <POSIXApplication xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"><Executable>/bin/true</Executable>
        </POSIXApplication></Application></JobDescription></JobDefinition>""",
}


def furnish(directory):
    for name, text in DATA.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    for name, body in SCRIPTS.items():
        (directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (directory / name).chmod(0o755)


def run(broker, *command):
    env = broker.env | {"PATH": f"{Path(sys.executable).parent}:{broker.env['PATH']}"}
    done = subprocess.run(command, cwd=broker.directory, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shell(broker, script, stand_ins):
    """Run the script, in which every command must succeed. `stand_ins` maps patterns to replacements."""
    for pattern, replacement in stand_ins.items():
        script = re.sub(pattern, str(replacement), script)
    return run(broker, "bash", "-euc", script)


def type_in(broker, script, stand_ins):
    """Run the script like `shell`, and also require every job to succeed that it did not cancel."""
    printed = shell(broker, script, stand_ins)
    excused = "cancelled" if "broker cancel" in script else None
    if jobs := [job["id"] for job in broker.json("ps", "--all") if job["state"] != excused]:
        broker("wait", *jobs)
    return printed
