"""Totals of what jobs have used."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, cast, func, select
from sqlalchemy.dialects import postgresql

from broker.model.records import Usage
from broker.model.units import HOUR
from broker.model.views import Grouping, UsageView
from broker.store.tables import usage

_KEYS = [column.name for column in usage.primary_key]
_FIGURES = [column for column in usage.c if not column.primary_key]
_SUMS = [cast(func.sum(column), column.type).label(column.name) for column in _FIGURES]
_GROUPS = {"user": usage.c.owner, "project": usage.c.project, "site": usage.c.site}

_insert = postgresql.insert(usage)
_ADD = _insert.on_conflict_do_update(
    index_elements=_KEYS,
    set_={column.name: column + _insert.excluded[column.name] for column in _FIGURES},
)


def add(connection: Connection, runs: Iterable[Usage]) -> None:
    totals: defaultdict[tuple[object, ...], Counter[str]] = defaultdict(Counter)
    for run in runs:
        figures = {column.name: getattr(run, column.name) for column in _FIGURES}
        totals[tuple(getattr(run, name) for name in _KEYS)].update(figures)
    if totals:
        connection.execute(_ADD, [dict(zip(_KEYS, key, strict=True)) | sums for key, sums in totals.items()])


def by_day(connection: Connection) -> list[Usage]:
    days = select(usage, (usage.c.hour // 24).label("day")).subquery()
    groups = [days.c.owner, days.c.project, days.c.site]
    sums = [cast(func.sum(days.c[column.name]), column.type).label(column.name) for column in _FIGURES]
    query = select(func.max(days.c.hour).label("hour"), *groups, *sums).group_by(days.c.day, *groups)
    return [Usage(**row) for row in connection.execute(query).mappings()]


def report(
    connection: Connection, since: float, by: Sequence[Grouping], owner: str | None = None
) -> list[UsageView]:
    """Sum the usage from the start of the hour in which `since` lies."""
    groups = [_GROUPS[name] for name in by]
    query = (
        select(*groups, *_SUMS).where(usage.c.hour >= int(since // HOUR)).group_by(*groups).order_by(*groups)
    )
    if owner:
        query = query.where(usage.c.owner == owner)
    return [
        UsageView(
            user=row.get("owner"),
            project=row.get("project") or None,
            site=row.get("site"),
            runs=row["runs"],
            core_hours=row["core_s"] / HOUR,
            gpu_hours=row["gpu_s"] / HOUR,
            mean_wait_s=row["wait_s"] / max(row["runs"], 1),
            cost=row["cost"],
        )
        for row in connection.execute(query).mappings()
    ]
