"""Draw progress bars. Import this only for a terminal, because rich is slow to import."""

from collections.abc import Iterable
from itertools import chain

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from broker.cli.output import View, printable
from broker.cli.wording import format_counts, transferred
from broker.model.states import State
from broker.model.units import format_size


def _bars() -> Progress:
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=30),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
    )


def draw_snapshot(updates: Iterable[View]) -> None:
    """Draw a bar for the inputs of a submit, from the first update until the last."""
    rest = iter(updates)
    if not (first := next(rest, None)):
        return
    with _bars() as bars:
        inputs = bars.add_task("inputs", total=None, detail="")
        for update in chain([first], rest):
            done, total = update["done_bytes"], update["total_bytes"]
            copied = f", {format_size(done)} of {format_size(total)}" if total else ""
            bars.update(
                inputs, total=total, completed=done, detail=f"{update['files']:,} files{copied}", refresh=True
            )


def draw_progress(updates: Iterable[View]) -> None:
    """Draw a bar for the jobs and one for each running transfer, until the updates end."""
    with _bars() as bars:
        jobs = bars.add_task("jobs", total=None, detail="")
        moving: dict[tuple[str, ...], TaskID] = {}
        for update in updates:
            counts = update["counts"]
            ended = sum(count for state, count in counts.items() if State(state).is_final)
            bars.update(jobs, total=sum(counts.values()), completed=ended, detail=format_counts(counts))
            _update_transfers(bars, moving, update["transfers"])


def draw_transfers(updates: Iterable[list[View]]) -> None:
    with _bars() as bars:
        moving: dict[tuple[str, ...], TaskID] = {}
        for transfers in updates:
            _update_transfers(bars, moving, transfers)


def _update_transfers(bars: Progress, moving: dict[tuple[str, ...], TaskID], running: list[View]) -> None:
    transfers = {(_label(each), *each["jobs"][:1]): each for each in running}
    for key in moving.keys() - transfers.keys():
        bars.remove_task(moving.pop(key))
    for key, transfer in transfers.items():
        if key not in moving:
            moving[key] = bars.add_task(key[0], total=None, detail="")
        done, total = transfer["done_bytes"], transfer["total_bytes"]
        bars.update(moving[key], total=total, completed=done, detail=transferred(transfer))


def _label(transfer: View) -> str:
    if transfer["activity"]:
        return printable(f"{transfer['site']}: {transfer['activity']}")
    return f"{'to' if transfer['direction'] == 'in' else 'from'} {printable(transfer['site'])}"
