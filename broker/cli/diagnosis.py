"""Put failures and resource use into words, for `show`, `wait` and `run`."""

import re
from collections.abc import Callable, Iterator

from broker.cli.output import View, print_table, say, shorten
from broker.client.connection import Connection
from broker.client.wire import jobs_request
from broker.model.units import format_duration, format_size, plural

_MOST_NAMED = 5
_WIDEST_LINE = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def diagnose(
    connection: Connection, ids: list[str], selection: str | None = None, *, failures_only: bool = False
) -> View:
    request = jobs_request(
        "diagnoses", ids=ids, repeatable=True, selection=selection, failures_only=failures_only
    )
    diagnosis: View = connection.json(request)
    return diagnosis


def print_diagnosis(diagnosis: View) -> None:
    if diagnosis["use"]:
        print()
        _print_use(diagnosis["use"])
    for failure in diagnosis["failures"]:
        print()
        for line in (failure_heading(failure), *failure_details(failure)):
            say(line)


def failure_heading(failure: View, name: str = "") -> str:
    jobs, count = failure["jobs"], failure["count"]
    if count == 1:
        return f"job {jobs[0]}{name and f' ({name})'} failed: {failure['reason']}"
    more = f" and {count - _MOST_NAMED} more" if count > _MOST_NAMED else ""
    return f"{count} jobs failed ({', '.join(jobs[:_MOST_NAMED])}{more}): {failure['reason']}"


def failure_details(failure: View, *, with_stderr: bool = True) -> Iterator[str]:
    if with_stderr and failure["stderr"]:
        yield f"  The end of `broker logs --stderr {failure['jobs'][0]}`:"
        for line in failure["stderr"]:
            yield f"  | {shorten(_COLOUR.sub('', line).expandtabs(), _WIDEST_LINE)}"
    yield f"  {failure['advice']}: {failure['remedy']}"


def _print_use(use: View) -> None:
    efficiency = use["cpu_efficiency"]
    cpus = plural(use["asked_cpus"], "CPU") + ("" if efficiency is None else f", {efficiency:.0%} busy")
    memory, time = use["asked_memory_bytes"], use["asked_walltime_s"]
    rows: list[tuple[str, View | None, Callable[[float], str], str | None]] = [
        ("peak memory", use["peak_memory_bytes"], format_size, memory and format_size(memory)),
        ("CPU time", use["cpu_seconds"], format_duration, cpus),
        ("run time", use["walltime_s"], format_duration, time and format_duration(time)),
    ]
    figures = {"USED": "most"} if use["jobs"] == 1 else {"LEAST": "least", "MEDIAN": "median", "MOST": "most"}
    print_table(
        ("RESOURCE" if use["jobs"] == 1 else f"OVER {use['jobs']} JOBS", *figures, "ASKED FOR"),
        (
            (name, *(spell(spread[key]) if spread else "unknown" for key in figures.values()), asked)
            for name, spread, spell, asked in rows
        ),
    )
