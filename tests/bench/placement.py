"""Compare the default policy with the baselines on real traces, at two loads and two shares of the jobs.

python -m tests.bench.placement [--half first] [--plot FILE.svg] [--json FILE] [TRACE...]
"""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

import msgspec

from broker.model.units import format_duration
from broker.simulation.comparison import evaluate
from broker.simulation.placers import BASELINES, DEFAULT, EVERYWHERE, STANDARD
from broker.simulation.plot import draw, format_slowdown
from broker.simulation.swf import HALVES, read_trace
from broker.simulation.workload import Setting, build_scenario

CORPUS = Path(__file__).parents[3] / "shared/corpus/traces"
LOADS, SHARES, SEEDS = (0.7, 0.9), (0.1, 0.5), range(1, 6)
TARGET = 0.5  # of the best baseline's slowdown in excess of 1


def study(traces, half):
    for path in traces:
        jobs = read_trace(str(path)).half(half)
        for load, ours in product(LOADS, SHARES):
            scenarios = [build_scenario(jobs, Setting(load=load, ours=ours), seed) for seed in SEEDS]
            title = f"{path.name.partition('-')[0].upper()}, load {load:.0%}, {ours:.0%} ours"
            print(f"{title}: {len(jobs)} jobs on {scenarios[0].cpus} CPUs", file=sys.stderr, flush=True)
            yield title, {name: evaluate(name, scenarios) for name in (*STANDARD, EVERYWHERE)}


def verdict(results):
    """Each measure is held against the baseline that does best by it."""
    ours, baselines = results[DEFAULT], [results[name] for name in BASELINES]
    best = min(baselines, key=lambda each: each.ours.slowdown)
    ratio = (ours.ours.slowdown - 1) / (best.ours.slowdown - 1)
    p95_s = min(each.ours.p95_wait_s for each in baselines)
    wins = sum(a.ours.slowdown < b.ours.slowdown for a, b in zip(ours.runs, best.runs, strict=True))
    return {
        "best baseline": f"`{best.policy}`",
        "its slowdown": format_slowdown(best.ours.slowdown),
        "default's": format_slowdown(ours.ours.slowdown),
        "ratio of excess": f"{ratio:.2f}",
        "seeds won": f"{wins} of {len(ours.runs)}",
        "best p95 wait": format_duration(p95_s),
        "default's p95": format_duration(ours.ours.p95_wait_s),
        "target": "met" if ratio <= TARGET and ours.ours.p95_wait_s <= p95_s else "missed",
    }


def against_best(results):
    least = min(results[name].ours.slowdown for name in BASELINES) - 1
    names = [name for name in results if name not in BASELINES]
    ratios = {f"`{name}`": f"{(results[name].ours.slowdown - 1) / least:.2f}" for name in names}
    return ratios | {"default's moves a job": f"{results[DEFAULT].moves_per_job:.2f}"}


def on_others(results):
    return {
        f"`{name}`": f"{format_slowdown(results[name].others.slowdown)}, "
        + format_duration(results[name].others.mean_wait_s)
        for name in ("random", "least-loaded-at-submit", "gridway", DEFAULT)
    }


def print_markdown(caption, cases, describe):
    rows = [{"case": title, **describe(results)} for title, results in cases.items()]
    print(f"\n{caption}\n\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
    for row in rows:
        print(f"| {' | '.join(row.values())} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, default=sorted(CORPUS.glob("*.swf.gz")))
    parser.add_argument("--half", choices=HALVES, default="second", help="tune on the first only")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--json", type=Path, help="keep every run's figures here")
    args = parser.parse_args()
    if not args.traces:
        parser.error("name one or more traces in the Standard Workload Format")
    cases = dict(study(args.traces, args.half))
    print_markdown("The default policy and the best baseline:", cases, verdict)
    print_markdown("Excess slowdown as a share of the best baseline's:", cases, against_best)
    print_markdown("Other people's slowdown and mean wait:", cases, on_others)
    print(f"\n{time.process_time():.0f} CPU-seconds")
    if args.plot:
        args.plot.write_text(
            draw({title: [case[name] for name in STANDARD] for title, case in cases.items()})
        )
    if args.json:
        args.json.write_bytes(msgspec.json.encode(cases))


if __name__ == "__main__":
    main()
