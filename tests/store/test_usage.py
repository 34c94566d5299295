import pytest
from sqlalchemy import create_engine

from broker.model.records import Usage
from broker.model.units import HOUR
from broker.store import tables, usage


def run(hour, owner="ann", project="", site="a", wait_s=10):
    figures = {"runs": 1, "core_s": 2 * HOUR, "gpu_s": HOUR, "wait_s": wait_s, "cost": 0.5}
    return Usage(hour=hour, owner=owner, project=project, site=site, **figures)


@pytest.fixture
def connection():
    with create_engine("sqlite://").begin() as connection:
        tables.usage.create(connection)
        usage.add(connection, [run(24), run(24, wait_s=40), run(30, "bob", "ice")])
        usage.add(connection, [run(24), run(47), run(48, site="b")])
        yield connection


def test_totals_add_up_over_commits(connection):
    ann, bob = usage.report(connection, 0, ["user"])
    assert (ann.user, ann.site, ann.runs, ann.core_hours, ann.gpu_hours) == ("ann", None, 5, 10, 5)
    assert (ann.mean_wait_s, ann.cost, bob.runs) == (16, 2.5, 1)


def test_a_report_starts_at_a_whole_hour(connection):
    rows = usage.report(connection, 30.9 * HOUR, ["project", "site"])
    assert [(row.project, row.site, row.runs) for row in rows] == [
        (None, "a", 1),
        (None, "b", 1),
        ("ice", "a", 1),
    ]


def test_the_engine_starts_from_days(connection):
    days = sorted((each.hour, each.owner, each.runs, each.cost) for each in usage.by_day(connection))
    assert days == [(30, "bob", 1, 0.5), (47, "ann", 4, 2), (48, "ann", 1, 0.5)]
