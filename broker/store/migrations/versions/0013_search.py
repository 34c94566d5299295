"""What jobs are selected by: their names, labels, sites and causes."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from alembic import op
from msgspec.json import decode
from sqlalchemy import (
    Boolean,
    Column,
    Double,
    Integer,
    Row,
    Select,
    Text,
    bindparam,
    column,
    select,
    table,
    tuple_,
    update,
)
from sqlalchemy.dialects import postgresql

revision = "0013"
down_revision = "0012"

_ROWS_AT_ONCE, _LONGEST = 2000, 200
_FIXED = {
    "name": re.compile(r"(?:(?!://)[^{\0])*"),
    "label": re.compile(r"[^=\0]*(?:=(?:(?!://)[^{=\0])*)?"),
}
_SENT_BACK = ("taken-back", "dropped", "refused")

_jobs = table("jobs", *map(column, ("number", "member", "record", "site", "cause", "started_at")))
_submissions = table("submissions", column("number"), column("progress"))
_specs = table("specs", column("number"), column("spec"))


def upgrade() -> None:
    connection = op.get_bind()
    for name, kind in (("site", Text), ("cause", Text), ("started_at", Double)):
        op.add_column("jobs", Column(name, kind))
    terms = op.create_table(
        "search_terms",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("kind", Text, primary_key=True),
        Column("is_whole", Boolean, primary_key=True),
        Column("text", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
        sqlite_with_rowid=False,
    )
    described = select(_submissions, _specs.c.spec).join(_specs, _specs.c.number == _submissions.c.number)
    add = postgresql.insert(terms).on_conflict_do_nothing()
    for rows in _batches(described, _submissions.c.number):
        connection.execute(add, [term for row in rows for term in _terms(row)])

    change = update(_jobs).where(_jobs.c.number == bindparam("n"), _jobs.c.member == bindparam("m"))
    keys = (_jobs.c.number, _jobs.c.member)
    for rows in _batches(select(*keys, _jobs.c.record), *keys):
        columns = [{"n": row.number, "m": row.member, **_columns(decode(row.record))} for row in rows]
        connection.execute(change, columns)
        if sites := {(each["n"], each["site"]) for each in columns if each["site"]}:
            connection.execute(add, [_term(number, "site", site) for number, site in sites])
    op.create_index("search_terms_by_text", "search_terms", ["kind", "is_whole", "text"])


def _batches(query: Select[Any], *keys: Any) -> Iterator[Sequence[Row[Any]]]:
    rest = query = query.order_by(*keys).limit(_ROWS_AT_ONCE)
    while rows := op.get_bind().execute(rest).all():
        yield rows
        rest = query.where(tuple_(*keys) > tuple_(*rows[-1][: len(keys)]))


def _term(number: int, kind: str, text: str) -> dict[str, object]:
    start = _FIXED[kind].findall(text[: _LONGEST + 3])[0][:_LONGEST] if kind in _FIXED else text
    return {"number": number, "kind": kind, "text": start, "is_whole": start == text}


def _terms(row: Row[Any]) -> Iterator[dict[str, object]]:
    spec = decode(row.spec)
    program = spec["command"][0].rpartition("/")[2] if spec["command"] else "staging"
    name = _term(row.number, "name", spec.get("name") or program)
    yield name if name["is_whole"] or spec.get("name") else name | {"text": ""}
    for key, value in spec.get("labels", {}).items():
        yield _term(row.number, "label", f"{key}={value}")
    for state in decode(row.progress)["counts"].keys() & {"failed", "cancelled"}:
        yield _term(row.number, "state", state)


def _columns(job: dict[str, Any]) -> dict[str, Any]:
    attempt = job["attempts"][-1] if job.get("attempts") and job["state"] not in ("waiting", "held") else {}
    if not attempt.get("started_at") and (attempt.get("ending") or {}).get("cause") in _SENT_BACK:
        attempt = {}
    site = attempt.get("site", "").partition("@")[0] or None
    return {"site": site, "cause": job.get("cause"), "started_at": attempt.get("started_at")}
