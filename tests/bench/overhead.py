"""What broker adds to a job on the lab's Slurm, in turns with a hand-written script.

python -m tests.bench.overhead [one array notice queries start-up]
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from broker.model.indices import Indices
from broker.model.spec import Array
from broker.model.states import Control
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import open_directory, running

BROKER = Path(sys.executable).with_name("broker")


def timed(command, **settings):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **settings)
    return time.perf_counter() - began


def report(title, times, target):
    """`times` has the yardstick first and broker last."""
    medians = {name: statistics.median(each) for name, each in times.items()}
    floor, *_, ours = medians.values()
    print(f"{title}: {ours / floor:.2f}x (target {target}x), load {os.getloadavg()[0]:.1f}")
    for name, each in times.items():
        print(
            f"  {name}: median {medians[name]:.3f} s of {len(each)}, from {min(each):.3f} to {max(each):.3f}"
        )


@contextmanager
def on_slurm():
    """With the default settings, and a control master for the script."""
    with open_directory() as shared, tempfile.TemporaryDirectory() as scratch:
        site = lab.site_values("slurm") | {"spool": str(shared / "spool")}
        ssh = ["ssh", "-F", lab.SSH_CONFIG, f"-oControlPath={scratch}/master", "slurm"]
        subprocess.run([*ssh, "-MNf"], check=True)
        try:
            with running(Path(scratch), {"slurm": site}) as broker:
                broker.client.sites()
                yield broker, shared, ssh
        finally:
            subprocess.run([*ssh, "-qO", "exit"], check=True)


def in_turns(jobs, rounds):
    work = "cp in.txt out-{index}.txt"
    ours = f"{BROKER} wait $({BROKER} submit --in in.txt --array 1-{jobs} -- {work})"
    times, chance = {"script": [], "broker": []}, random.Random(1)
    with on_slurm() as (broker, shared, ssh):
        commands = {
            "script": [Path(__file__).with_name("by_hand.sh"), str(jobs), shared / "by-hand", *ssh],
            "broker": ["sh", "-c", ours]
            if jobs > 1
            else [BROKER, "run", "--in", "in.txt", "--", *work.replace("{index}", "1").split()],
        }
        for turn in range(rounds):
            for name, command in commands.items():
                (directory := broker.directory / f"{name}-{turn}").mkdir()
                (directory / "in.txt").write_text("input\n" * 100)
                time.sleep(1 + chance.random())  # Slurm schedules by the second, so start at any point of one
                times[name].append(timed(command, cwd=directory, env=broker.env))
                assert len(list(directory.glob("out-*.txt"))) == jobs
    return times


def one():
    report("one staged job", in_turns(1, 20), 1.2)


def array():
    report("an array of 200", in_turns(200, 3), 1.2)


def notice():
    """Ends that come after a quiet spell, when the inbox is looked at least often."""
    with on_slurm() as (broker, _, _):
        delays = []
        for _ in range(2):
            script = "sleep $((15 * {index})).$(($$ % 10)); date +%s.%N"
            for job in broker.client.wait(broker.sh(script, array=Array(Indices.span(1, 5)))):
                delays.append(
                    job.attempts[0].ended_at.timestamp() - float(broker.read(f"broker-{job.id}.out"))
                )
    spread = f"median {statistics.median(delays):.2f} s of {len(delays)}, at most {max(delays):.2f}"
    print(f"a job's end is seen after: {spread} (target 0.5)")


def queries():
    for jobs in (1, 500):
        with on_slurm() as (broker, _, _):
            job = broker.job("sleep", 300, array=Array(Indices.span(1, jobs)))
            until(lambda broker=broker: broker.metric("broker_scheduler_calls_total", kind="status"))
            before = broker.metric("broker_scheduler_calls_total", kind="status")
            time.sleep(65)
            count = broker.metric("broker_scheduler_calls_total", kind="status") - before
            print(f"status queries in 65 s with {jobs} jobs: {count:.0f}")
            broker.client.control(Control.CANCEL, job)
            broker.client.wait(job)


def start_up():
    with on_slurm() as (broker, _, _):
        for _ in range(10):
            broker.job("true", hold=True)
        times = {"python -c pass": [], "broker ps": []}
        for _ in range(40):
            times["python -c pass"].append(timed([sys.executable, "-c", "pass"]))
            times["broker ps"].append(timed([BROKER, "ps"], env=broker.env))
    report("start-up", times, 4)


if __name__ == "__main__":
    parts = {part.__name__.replace("_", "-"): part for part in (one, array, notice, queries, start_up)}
    for name in sys.argv[1:] or parts:
        parts[name]()
