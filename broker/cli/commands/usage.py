"""`broker usage` adds up what jobs have consumed."""

import csv
import sys

from broker.cli.command import JSON, Args, argument, command, flag
from broker.cli.output import View, complain, print_json, print_table
from broker.cli.reports import moment, text_cell
from broker.cli.wording import duration
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import InvalidError

_GROUPS = ("user", "project", "site")
_FIGURES = ("runs", "core_hours", "gpu_hours", "mean_wait_s", "cost")


def _groups(typed: str) -> list[str]:
    names = [name.strip() for name in typed.lower().split(",")]
    if not set(names) <= set(_GROUPS):
        raise InvalidError(f"--by: {typed!r} is not one or more of {', '.join(_GROUPS)}, with commas between")
    return list(dict.fromkeys(names))


@command(
    argument("--since", metavar="WHEN", type=moment, help="7d, 2030-01-31 or 2030-01-31T18:00, to the hour"),
    argument(
        "--by", metavar="WHAT", type=_groups, default=_GROUPS, help="of user,project,site (default: all)"
    ),
    flag("--csv", help="print CSV"),
    JSON,
    examples=["usage", "usage --since 30d --by project", "usage --since 2030-01-01 --csv > usage.csv"],
)
def usage(args: Args) -> None:
    """Add up core-hours, GPU-hours, waits and cost. A run counts in the hour in which it ended."""
    if args.csv and args.json:
        raise InvalidError("--csv and --json contradict each other; keep one")
    rows = Connection().json(Request("GET", "usage", since=args.since, by=args.by))
    if args.json:
        print_json(rows)
    elif args.csv:
        csv.writer(sys.stdout).writerows([[*args.by, *_FIGURES], *(_csv_row(row, args.by) for row in rows)])
    elif rows:
        _print_with_total(rows, args.by)
    else:
        complain("no job has ended in that time" if args.since else "no job has ended yet")


def _csv_row(row: View, groups: list[str]) -> list[str]:
    names = [text_cell(row[name] or "") for name in groups]
    return [*names, str(row["runs"]), *(f"{row[name]:.4f}" for name in _FIGURES[1:])]


def _print_with_total(rows: list[View], groups: list[str]) -> None:
    total: View = {name: sum(row[name] for row in rows) for name in _FIGURES}
    total["mean_wait_s"] = sum(row["mean_wait_s"] * row["runs"] for row in rows) / total["runs"]
    total[next((name for name in groups if any(row[name] for row in rows)), groups[0])] = "total"
    print_table(
        (*map(str.upper, groups), "RUNS", "CORE-HOURS", "GPU-HOURS", "MEAN WAIT", "COST"),
        (
            (
                *map(row.get, groups),
                row["runs"],
                f"{row['core_hours']:.2f}",
                f"{row['gpu_hours']:.2f}" if row["gpu_hours"] else None,
                duration(row["mean_wait_s"]),
                f"{row['cost']:.2f}" if row["cost"] else None,
            )
            for row in (rows if len(rows) == 1 else [*rows, total])
        ),
    )
