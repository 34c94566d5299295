"""`broker top` shows sites, users and jobs in a screen that refreshes itself."""

import os
import select
import termios
import time
import tty
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from broker.cli.command import Args, argument, command, flag
from broker.cli.output import COLOURS, View, printable, shorten
from broker.cli.wording import duration, elapsed, format_counts, place
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import InvalidError, UnavailableError
from broker.model.units import parse_duration

_BAR = 10
_MOST_JOBS = 100


def _interval(typed: str) -> float:
    seconds = parse_duration(f"{typed}s" if typed.replace(".", "", 1).isdecimal() else typed)
    if not 0.1 <= seconds <= 3600:
        raise InvalidError(f"--interval: {typed!r} is not from 0.1s to 1h")
    return seconds


@command(
    argument("--interval", metavar="TIME", type=_interval, default=2, help="between updates (default: 2s)"),
    flag("--once", help="print one picture, as happens when there is no terminal"),
    examples=["top", "top --interval 10s", "top --once"],
)
def top(args: Args) -> None:
    """Watch sites, users and jobs. q leaves; any other key updates at once."""
    console = Console(width=None if os.isatty(1) else 160, highlight=False)
    if args.once or not (os.isatty(0) and os.isatty(1)) or console.is_dumb_terminal:
        console.print(_screen(Connection(), None))
        return
    Connection().ensure_daemon()
    connection = Connection(autostart=False)  # Otherwise the next update would undo `broker stop`.
    with _single_keys(), Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            try:
                live.update(_screen(connection, console.height), refresh=True)
            except UnavailableError as error:
                live.update(Text(f"{printable(str(error))}\nStill trying; q leaves."), refresh=True)
            if select.select([0], [], [], args.interval)[0] and os.read(0, 1) in (b"q", b"Q", b"\x04", b""):
                return


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _screen(connection: Connection, height: int | None) -> RenderableType:
    sites = connection.json(Request("GET", "sites"))
    overview = connection.json(Request("GET", "overview", limit=min(height or _MOST_JOBS, _MOST_JOBS)))
    part = max((height - 7) // 3, 2) if height else None
    users = overview["users"]
    tables = [
        _table(
            ("SITE", "STATE", "BUSY", "FREE CPUS", "PENDING", "QUEUED", "RUNNING", "AGE", "REASON"),
            map(_site_row, sorted(sites, key=lambda site: -site["running"] - site["queued"])),
            part,
        )
    ]
    if users:
        tables.append(_table(("USER", "SHARE", "CORE-HOURS", "CPUS", "JOBS"), map(_user_row, users), part))
        left = height and max(height - 3 - sum(table.row_count + 2 for table in tables), 2)
        tables.append(
            _table(
                ("ID", "NAME", "USER", "STATE", "WHERE", "AGE", "DETAIL"),
                map(_job_row, overview["jobs"]),
                left,
            )
        )
    unfinished = sum(sum(user["counts"].values()) for user in users)
    title = f"{time.strftime('%H:%M:%S')}  {unfinished} unfinished  policy {overview['policy']}"
    return Group(
        printable(title) + ("  q leaves" if height else ""),
        *(each for table in tables for each in ("", table)),
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], most: int | None) -> Table:
    table = Table(box=None, pad_edge=False, expand=True)
    for heading in headings:
        table.add_column(heading, no_wrap=True, ratio=1 if heading == headings[-1] else None)
    every = list(rows)
    shown = every if most is None or len(every) <= most else [*every[: most - 1], ("…",)]
    for row in shown:
        table.add_row(*map(_cell, headings, row))
    return table


def _cell(heading: str, value: object) -> Text:
    text = "-" if value in (None, "") else printable(str(value))
    code = COLOURS.get(text) if heading == "STATE" else None
    return Text.from_ansi(f"\x1b[{code}m{text}") if code else Text(text)


def _site_row(site: View) -> Sequence[object]:
    known = site["cpus"] and site["free_cpus"] is not None
    busy = round(_BAR * (1 - site["free_cpus"] / site["cpus"])) if known else 0
    return (
        site["name"],
        site["state"],
        ("#" * busy).ljust(_BAR, ".") if known else None,
        f"{site['free_cpus']}/{site['cpus']}" if known else None,
        site["pending_jobs"],
        site["queued"],
        site["running"],
        duration(site["age_s"]),
        site["reason"],
    )


def _user_row(user: View) -> Sequence[object]:
    return (
        user["name"],
        f"{user['share']:g}",
        f"{user['core_hours']:.2f}",
        user["cpus"],
        format_counts(user["counts"]),
    )


def _job_row(job: View) -> Sequence[object]:
    return (
        job["id"],
        shorten(job["name"], 16),
        shorten(job["owner"], 10),
        job["state"],
        shorten(place(job), 16),
        elapsed(job["submitted_at"]),
        format_counts(job["counts"] or {}) or job["reason"],
    )
