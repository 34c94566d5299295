"""Compare ways of placing jobs on real traces, at two loads, on plain and on prioritised sites."""

import argparse
import sys
import time
from itertools import product
from pathlib import Path
from statistics import fmean, geometric_mean, median, pstdev

import msgspec

from broker.model.units import format_duration
from broker.simulation.comparison import evaluate
from broker.simulation.placers import DEFAULT, EVERYWHERE, known_name
from broker.simulation.plot import draw
from broker.simulation.swf import HALVES, read_trace
from broker.simulation.workload import Setting, build_scenario

LOADS, KINDS = (0.7, 0.9), {"plain": False, "prioritised": True}
CAREFUL = "least-loaded-at-submit"
LEAST_WAIT_S = 60  # A case is dropped if a careful person's jobs wait less than this on average.


def study(args):
    for path, load, kind in product(args.traces, LOADS, KINDS):
        jobs = read_trace(str(path)).half(args.half)
        setting = Setting(load=load, ours=args.ours, prioritised=KINDS[kind])
        scenarios = [build_scenario(jobs, setting, seed) for seed in range(1, args.seeds + 1)]
        title, careful = f"{path.name.partition('-')[0]}, {load:.0%}, {kind}", evaluate(CAREFUL, scenarios)
        does_queue = careful.ours.mean_wait_s >= LEAST_WAIT_S
        verdict = "" if does_queue else "; dropped, since hardly a job waits"
        print(f"{title}: {len(jobs)} jobs on {scenarios[0].cpus} CPUs{verdict}", file=sys.stderr, flush=True)
        if does_queue:
            others = {name: evaluate(name, scenarios) for name in (*args.policy, EVERYWHERE)}
            yield title, {CAREFUL: careful} | others


def excess(service):
    return max(service.slowdown - 1, 1e-9)


def by_case(name, results):
    own, careful, ideal = results[name], results[CAREFUL], results[EVERYWHERE]
    wins = sum(a.ours.slowdown < b.ours.slowdown for a, b in zip(own.runs, careful.runs, strict=True))
    return {
        "excess slowdown": f"{excess(own.ours):.1f} ± {pstdev(run.ours.slowdown for run in own.runs):.1f}",
        f"to `{EVERYWHERE}`": f"{excess(own.ours) / excess(ideal.ours):.2f}",
        f"to `{CAREFUL}`": f"{excess(own.ours) / excess(careful.ours):.2f}",
        "seeds won": f"{wins} of {len(own.runs)}",
        "moves": f"{own.moves_per_job:.2f}",
        "submits": f"{own.submits_per_job:.2f}",
        "others' excess": f"{excess(own.others) / excess(careful.others):.2f}",
        "range held": "-" if own.ranges_held is None else f"{own.ranges_held:.0%}",
    }


def overall(name, cases):
    def ratio(measure, reference):
        return f"{geometric_mean(measure(case[name]) / measure(case[reference]) for case in cases):.2f}"

    return {
        f"excess to `{EVERYWHERE}`": ratio(lambda result: excess(result.ours), EVERYWHERE),
        "mean wait to the same": ratio(lambda result: result.ours.mean_wait_s, EVERYWHERE),
        "moves": f"{fmean(case[name].moves_per_job for case in cases):.2f}",
        "submits": f"{fmean(case[name].submits_per_job for case in cases):.2f}",
        "others' excess": ratio(lambda result: excess(result.others), CAREFUL),
        "others' mean wait": ratio(lambda result: max(result.others.mean_wait_s, 1), CAREFUL),
    }


def print_markdown(heading, described):
    rows = [{heading: title, **row} for title, row in described.items()]
    print(f"\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
    for row in rows:
        print(f"| {' | '.join(row.values())} |")


def print_ranges(results):
    if ranges := [run.start_ranges for result in results for run in result.runs if run.start_ranges]:
        held, asked = sum(each.held for each in ranges), sum(each.asked for each in ranges)
        least = format_duration(median(each.median_least_s for each in ranges))
        most = format_duration(median(each.median_most_s for each in ranges))
        print(
            f"\n{held / asked:.0%} of {asked:,} expected starts held. The median range was {least} to {most}."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--policy", nargs="+", type=known_name, default=[DEFAULT], help="the first by case")
    parser.add_argument("--half", choices=HALVES, default="second", help="tune on the first only")
    parser.add_argument("--ours", type=float, default=0.3)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--json", type=Path, help="keep every run's figures here")
    args = parser.parse_args()
    if not (cases := dict(study(args))):
        parser.error("hardly a job waits in these traces")
    if args.json:
        args.json.write_bytes(msgspec.json.encode(cases))
    first = args.policy[0]
    print_markdown("case", {title: by_case(first, results) for title, results in cases.items()})
    names = (CAREFUL, *args.policy, EVERYWHERE)
    print_markdown("strategy", {f"`{name}`": overall(name, cases.values()) for name in names})
    print_ranges(case[first] for case in cases.values())
    print(f"\n{time.process_time():.0f} CPU-seconds")
    if args.plot:
        args.plot.write_text(draw({title: list(case.values()) for title, case in cases.items()}))


if __name__ == "__main__":
    main()
