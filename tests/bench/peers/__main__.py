"""broker, its peers and a hand-written script, in turns on the lab's Slurm. Run setup.sh first."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.bench.on_slurm import on_slurm
from tests.bench.peers import results
from tests.bench.peers.field import FIELD, GROUPS
from tests.bench.peers.works import WORKS
from tests.lab import lab


def in_turns(entries, round_trip_ms, most_rounds, limit_s):
    """One round of each, again and again. One that has had its rounds leaves, with its daemons."""
    load = os.getloadavg()[0]
    rounds = {entry: min(entry.rounds, most_rounds) for entry in entries}
    found = {entry: results.Result(entry.work, entry.name, round_trip_ms, load=load) for entry in entries}
    with on_slurm(round_trip_ms) as cluster, ExitStack() as everything:
        started = {}
        while rounds:
            for entry, result in [(entry, found[entry]) for entry in rounds]:
                if entry not in started:
                    own = everything.enter_context(ExitStack())
                    started[entry] = own, own.enter_context(entry.start(cluster))
                own, run = started[entry]
                phase = (len(result.seconds) + 0.5) / rounds[entry]
                seconds = one_round(cluster, WORKS[entry.work], run, limit_s, phase)
                if seconds is None:
                    result.over_s = limit_s
                else:
                    result.seconds.append(round(seconds, 3))
                print(*result.key, f"{seconds or limit_s:.2f}", sep=" | ", file=sys.stderr)
                if result.over_s or len(result.seconds) == rounds[entry]:
                    del rounds[entry]
                    own.close()
                cluster.clear()
    return found.values()


def one_round(cluster, work, run, limit_s, phase):
    """Slurm schedules by the second, so each contender's rounds start at points spread evenly over one."""
    directory = Path(tempfile.mkdtemp(dir=cluster.there))
    shutil.chown(directory, lab.ACCOUNT)
    work.lay_out(directory)
    time.sleep((phase - time.time()) % 1)
    if (seconds := run(work, directory, limit_s)) is not None:
        work.verify(directory)
    return seconds


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.peers", description=__doc__)
    parser.add_argument("--work", nargs="*", choices=WORKS, default=WORKS, help="with none, only the report")
    parser.add_argument("--group", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--name", nargs="+", default=[""], help="the contenders whose names start so")
    parser.add_argument(
        "--targets", action=argparse.BooleanOptionalAction, help="only the contenders that a target compares"
    )
    parser.add_argument("--round-trip", nargs="+", type=int, default=[0, 50], metavar="MS")
    parser.add_argument("--rounds", type=int, default=20, help="at the most")
    parser.add_argument("--limit", type=int, default=120, metavar="S", help="for a round of a peer")
    parser.add_argument("--json", type=Path, default=Path("build/bench/peers.json"), help="is added to")
    parser.add_argument("--plot", type=Path, default=Path("build/bench/peers.svg"))
    asked = parser.parse_args()
    chosen = [each for each in FIELD if each.group in asked.group and each.name.startswith(tuple(asked.name))]
    chosen = [each for each in chosen if asked.targets in (None, each.is_in_a_target)]
    for work in asked.work:
        for delay in asked.round_trip:
            if entries := [each for each in chosen if each.work == work and (each.uses_ssh or not delay)]:
                results.save(asked.json, in_turns(entries, delay, asked.rounds, asked.limit))
    if not asked.json.exists():
        parser.error(f"nothing was chosen to run, and there is no {asked.json} to report on")
    found = results.load(asked.json)
    print(results.table(found))
    asked.plot.parent.mkdir(parents=True, exist_ok=True)
    asked.plot.write_text(results.plot(found))


if __name__ == "__main__":
    main()
