"""An index of submissions by name, label, site and outcome.

A search may find too much, but never too little, so the caller checks each submission that it finds.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, or_
from sqlalchemy.dialects import postgresql

from broker.model.records import Changes, Submission
from broker.model.states import UNSUCCESSFUL
from broker.store.rows import site_of
from broker.store.tables import search_terms

LONGEST = 200  # PostgreSQL cannot index a long text.
_LAST_CHARACTER = "\U0010ffff"

# From a placeholder or a possible secret on, the text that clients see may differ from the stored one.
_FIXED_NAME = re.compile(r"(?:(?!://)[^{\0])*")
_FIXED_LABEL = re.compile(r"[^=\0]*(?:=(?:(?!://)[^{=\0])*)?")
_ADD = postgresql.insert(search_terms).on_conflict_do_nothing()


class Term(NamedTuple):
    number: int
    kind: str
    text: str
    is_whole: bool = True


def add(connection: Connection, changes: Changes) -> None:
    """Sites and outcomes are added only at the end, so a search for them must include live submissions."""
    terms = {term for each in changes.accepted for term in _described(each)}
    for job in changes.jobs.values():
        if job.state.is_final and (site := site_of(job)):
            terms.add(Term(job.id.number, "site", site))
    for number, each in changes.submissions.items():
        if not each.is_live:
            terms.update(Term(number, "state", state) for state in UNSUCCESSFUL if state in each.counts)
    if terms:
        connection.execute(_ADD, [term._asdict() for term in terms])


def _described(submission: Submission) -> Iterator[Term]:
    def term(kind: str, text: str, fixed: re.Pattern[str]) -> Term:
        start = fixed.findall(text[: LONGEST + 3])[0][:LONGEST]
        return Term(submission.number, kind, start, start == text)

    spec = submission.spec
    name = term("name", spec.title, _FIXED_NAME)
    # A placeholder in the program's path may hold a slash, and so replace the start of the name too.
    yield name if name.is_whole or spec.name else name._replace(text="")
    yield from (term("label", f"{key}={value}", _FIXED_LABEL) for key, value in spec.labels.items())


def matching(kind: ColumnElement[bool], pattern: str) -> ColumnElement[bool]:
    """Return the condition for the terms that a pattern with the wildcards * ? [ ] may match."""
    text, is_whole = search_terms.c.text, search_terms.c.is_whole
    start = re.split(r"[*?\[]", pattern)[0][:LONGEST]
    like = re.sub(r"(?s)\[.*|\*", "%", re.sub(r"[?%\\]", "_", pattern))
    begins = text == start if start == pattern else and_(text >= start, text <= start + _LAST_CHARACTER * 2)
    return or_(
        and_(kind, is_whole.is_(True), begins, text.like(like)),
        and_(kind, is_whole.is_(False), begins),
        and_(kind, is_whole.is_(False), text.in_([start[:end] for end in range(len(start) + 1)])),
    )
