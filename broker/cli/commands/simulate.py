"""`broker simulate` compares placement policies on a workload trace, without a daemon."""

import math
from argparse import ArgumentTypeError
from pathlib import Path

import msgspec

from broker.cli.command import JSON, Args, argument, command
from broker.cli.output import print_json, print_table, printable, say
from broker.model.errors import InvalidError
from broker.model.units import format_duration, parse_duration, plural
from broker.simulation import placers
from broker.simulation.comparison import Result, evaluate
from broker.simulation.plot import draw, format_slowdown
from broker.simulation.swf import HALVES, read_trace
from broker.simulation.workload import Setting, build_scenario

MAX_SITES = MAX_SEEDS = 100
_DEFAULTS = Setting()
_HEADINGS = (
    "POLICY",
    "SLOWDOWN",
    "WAIT",
    "P95-WAIT",
    "MOVES/JOB",
    "SUBMITS/JOB",
    "RANGE-HELD",
    "OTHERS-SLOWDOWN",
    "OTHERS-WAIT",
)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _share(text: str) -> float:
    share = _number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0.01 <= share <= 1:
        raise ArgumentTypeError(f"{text!r} is not a share from 1% to 100%; write it as 70% or 0.7")
    return share


def _sizes(text: str) -> tuple[float, ...]:
    sizes = tuple(map(_number, text.split(",")))
    if len(sizes) > MAX_SITES or not all(0.01 <= size <= 10**6 for size in sizes):
        raise ArgumentTypeError(f"give up to {MAX_SITES} sizes from 0.01 to 1000000, such as 50,30,20")
    return sizes


def _seeds(text: str) -> int:
    if _number(text) not in range(1, MAX_SEEDS + 1):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_SEEDS}")
    return int(_number(text))


def _period(text: str) -> float:
    if not 1 <= (seconds := parse_duration(text)) <= 86400:
        raise ArgumentTypeError(f"{text!r} is not from 1s to 1d")
    return seconds


def _image(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() != ".svg" or not path.parent.is_dir():
        raise ArgumentTypeError(f"cannot draw to {text!r}; name a .svg file in a directory that exists")
    return path


@command(
    argument("trace", metavar="TRACE", help="a file in the Standard Workload Format, plain or gzip"),
    argument(
        "--policy",
        action="append",
        metavar="NAME",
        help=f"compare only these: any policy of the config, or {', '.join(placers.REFERENCE_PLACERS)}",
    ),
    argument("--sites", type=_sizes, default=_DEFAULTS.sizes, help="their relative sizes (40,25,15,12,8)"),
    argument("--load", type=_share, default=_DEFAULTS.load, help="the share of all CPUs that is busy (70%%)"),
    argument(
        "--ours", type=_share, default=_DEFAULTS.ours, help="the share of the jobs that we place (50%%)"
    ),
    argument(
        "--prioritised", action="store_true", help="give the sites fair share, limits and unlike speeds"
    ),
    argument("--refresh", type=_period, default=_DEFAULTS.refresh_s, help="time between inventories (60s)"),
    argument("--seeds", type=_seeds, default=3, help="runs to average over (3)"),
    argument("--half", type=str.lower, choices=HALVES, help="use only this half of the jobs"),
    argument("--plot", type=_image, metavar="FILE.svg", help="draw the comparison too"),
    JSON,
    examples=[
        "simulate trace.swf.gz",
        "simulate trace.swf --load 90% --ours 10% --plot policies.svg",
        "simulate trace.swf --policy earliest-finish,round-robin --sites 2,1,1 --json",
    ],
)
def simulate(args: Args) -> None:
    """Replay a trace on virtual clusters, and compare ways of placing its jobs.

    The clusters backfill and carry other people's load. The real engine places our jobs, in virtual time.
    """
    typed = [name for names in args.policy or placers.STANDARD for name in names.split(",")]
    names = list(dict.fromkeys(map(placers.known_name, typed)))
    trace = read_trace(args.trace)
    jobs = trace.half(args.half) if args.half else trace.jobs
    setting = Setting(args.sites, args.load, args.ours, args.refresh, args.prioritised)
    try:
        scenarios = [build_scenario(jobs, setting, seed) for seed in range(1, args.seeds + 1)]
    except InvalidError as error:
        raise InvalidError(f"{args.trace}: {error}") from None
    cpus, period_s = scenarios[0].cpus, scenarios[0].period_s
    if not args.json:
        say(
            f"{plural(len(jobs), 'job')} ({trace.skipped} skipped) over {format_duration(period_s)}, "
            f"on sites of {', '.join(map(str, cpus))} CPUs; the mean of {plural(args.seeds, 'seed')}"
        )
    results = [evaluate(name, scenarios) for name in names]
    if args.json:
        facts = {"jobs": len(jobs), "skipped": trace.skipped, "site_cpus": cpus, "period_s": period_s}
        print_json(facts | {"load": args.load, "ours": args.ours, "results": msgspec.to_builtins(results)})
    else:
        print_table(_HEADINGS, map(_row, results))
    if args.plot:
        title = f"{printable(Path(args.trace).name)}: load {args.load:.0%}, {args.ours:.0%} of the jobs ours"
        args.plot.write_text(draw({title: results}), encoding="utf-8")


def _row(result: Result) -> tuple[str | None, ...]:
    ours, others = result.ours, result.others
    return (
        result.policy,
        format_slowdown(ours.slowdown),
        format_duration(ours.mean_wait_s),
        format_duration(ours.p95_wait_s),
        f"{result.moves_per_job:.2f}",
        f"{result.submits_per_job:.2f}",
        None if result.ranges_held is None else f"{result.ranges_held:.0%}",
        format_slowdown(others.slowdown) if others else None,
        format_duration(others.mean_wait_s) if others else None,
    )
