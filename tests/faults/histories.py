"""Play many seeded histories on all cores, or print one. `make histories` runs this."""

import argparse
import sys
import time
from collections import Counter
from multiprocessing import Pool

from tests.engine.virtual.faults import FAULTS
from tests.faults.history import OCCURRENCES, History
from tests.faults.trace import Traced

CHUNK = 250


def play(seeds):
    """Return how often each thing happened, and the failures by seed."""
    began, happened, failures = time.process_time(), Counter(), {}
    for seed in seeds:
        history = History(seed)
        try:
            history.play()
        except Exception as error:
            failures[seed] = f"{error!r}; see `python -m tests.faults.histories --tell {seed}`"
        happened.update(history.happened, executions=history.executions.total())
    happened["CPU seconds"] = time.process_time() - began
    return happened, failures


def never_happened(happened):
    return [kind for kind in (*FAULTS, *OCCURRENCES) if not happened[kind]]


def play_all(seeds, processes):
    began, happened, failed = time.monotonic(), Counter(), 0
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    with Pool(processes) as pool:
        for done, (counts, failures) in enumerate(pool.imap_unordered(play, chunks), 1):
            happened.update(counts)
            failed += len(failures)
            for seed, failure in failures.items():
                print(f"seed {seed}: {failure}", flush=True)
            if done % 10 == 0:
                print(f"{done * CHUNK:,} played", file=sys.stderr)
    for kind in (*FAULTS, *OCCURRENCES, "executions"):
        print(f"{happened[kind]:>10,}  {kind}")
    took = f"{time.monotonic() - began:.0f} s ({happened['CPU seconds']:.0f} s of CPU)"
    print(f"{len(seeds):,} histories, {failed} failed, in {took}")
    if missing := never_happened(happened):
        print(f"never happened: {', '.join(missing)}")
    return bool(failed or missing)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.histories", description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the seed to begin with")
    parser.add_argument("--processes", type=int, help="how many to play at once (default: one for each core)")
    parser.add_argument("--tell", type=int, metavar="SEED", help="print this history, event by event")
    arguments = parser.parse_args()
    if arguments.tell is not None:
        return Traced(arguments.tell, print).play()
    return play_all(range(arguments.first, arguments.first + arguments.count), arguments.processes)


if __name__ == "__main__":
    sys.exit(main())
