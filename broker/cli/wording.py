"""Format the times, sizes, places and states of the API's views for people."""

import time
from collections.abc import Mapping
from datetime import datetime

from broker.cli.output import View
from broker.model.units import format_duration, format_size


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def size(count: int | None) -> str | None:
    return None if count is None else format_size(count)


def transferred(transfer: View) -> str:
    total = f" of {format_size(transfer['total_bytes'])}" if transfer["total_bytes"] else ""
    return format_size(transfer["done_bytes"]) + total


def local_time(moment: str | None) -> str | None:
    return moment and f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def elapsed(start: str | None, end: str | None = None) -> str | None:
    if not start:
        return None
    until = datetime.fromisoformat(end).timestamp() if end else time.time()
    return format_duration(max(until - datetime.fromisoformat(start).timestamp(), 0))


def place(view: View) -> str:
    return "/".join(filter(None, (view["site"], view["queue"])))


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count)


def state_and_reason(view: View) -> str:
    """Join the two without repeating the state, with which many reasons begin."""
    state, reason = str(view["state"]), str(view["reason"] or "")
    if (told := reason.removeprefix("it is ")).startswith(state):
        return told
    return f"{state}: {reason}" if reason else state
