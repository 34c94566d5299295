"""What a step costs. It visits only the sites that have changed, and skipping the others is sound."""

from collections import Counter

import pytest

from broker.engine.engine import Engine
from broker.engine.lifecycle import dispatch
from broker.engine.placement import offers
from broker.engine.queries import Queries
from broker.engine.state.site_changes import SiteChangeTracker
from broker.model import events
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array, JobSpec
from broker.model.states import Control, State
from tests.engine.helpers import array
from tests.engine.virtual import VirtualGrid, cluster
from tests.engine.virtual.faults import FAULTS


@pytest.fixture
def visits(monkeypatch):
    """Count how often each site is checked for changes or dispatched to."""
    seen, check, real = Counter(), SiteChangeTracker.check, dispatch.dispatch
    monkeypatch.setattr(
        SiteChangeTracker,
        "check",
        lambda tracker, site, now: seen.update([site.name]) or check(tracker, site, now),
    )
    monkeypatch.setattr(
        dispatch, "dispatch", lambda world, site: seen.update([site.name]) or real(world, site)
    )
    return seen


def test_a_submit_visits_only_the_sites_that_have_changed(visits):
    grid = VirtualGrid(*(cluster(f"site{number}", run_s=1000) for number in range(30)))
    grid.submit(array=Array(Indices.span(1, 60)))
    grid.run(4)
    first = grid.submit()
    visits.clear()
    second = grid.submit()
    used = {grid.store.jobs[JobId(number)].attempt.site for number in (first, second)}
    assert visits and set(visits) <= used


@pytest.mark.parametrize("jobs", [3, 300])
def test_a_scheduler_is_polled_once_a_period_however_many_jobs_it_has(jobs):
    site = cluster("a", {"poll": 5, "max_queued": 1000}, cpus=1000, run_s=1000)
    grid = VirtualGrid(site)
    grid.submit(array=Array(Indices.span(1, jobs)))
    grid.run(5)
    site.calls.clear()
    grid.run(15)
    assert len(site.live()) == jobs
    assert site.calls == {"Poll": 3}


def test_a_skipped_site_has_no_changes_and_no_pending_work(monkeypatch):
    note_site_changes, step = offers.note_site_changes, Engine.step

    def look_twice(world):
        note_site_changes(world)
        version = world.site_changes.version
        for site in world.sites.values():
            world.site_changes.check(site, world.now)
        assert world.site_changes.version == version

    def step_and_dispatch_again(engine, happened):
        """The tick goes first and alone, since all sites are visited for it."""
        tick, *news = happened
        if any(isinstance(event, events.Configured) for event in news):
            return step(engine, happened)
        timed = step(engine, [tick])
        engine.world.changes, engine.world.actions = timed.changes, timed.actions
        whole = step(engine, [tick, *news])
        for site in engine.world.sites.values():
            dispatch.dispatch(engine.world, site)
        assert not engine.world.actions
        return whole

    monkeypatch.setattr(offers, "note_site_changes", look_twice)
    monkeypatch.setattr(Engine, "step", step_and_dispatch_again)
    for seed in range(5):
        sites = cluster("a", {"move_after": 4}), cluster("b", {"move_after": 4}, cpus=2, limit=3)
        grid = VirtualGrid(*sites, seed=seed)
        grid.chances.update((name, chance / 4) for name, chance in FAULTS.items())
        for needs in (Needs(), Needs(pack=True), Needs(race=2)) * 2:
            number = grid.submit(array=Array(Indices.span(1, 8)), needs=needs)
            grid.run(4)
            control = grid.random.choice([Control.CANCEL, Control.MIGRATE, Control.SUSPEND])
            grid.ask(events.ControlAsked(control, (JobId(number or 1, 2),)))
        grid.run(20)


def test_with_many_sites_a_new_run_time_keeps_the_cached_offers(monkeypatch):
    grid = VirtualGrid(*(cluster(f"site{number}", run_s=1) for number in range(200)))
    grid.submit(hold=True)  # This keeps the shape queue and its cached offers.
    grid.submit()
    grid.run(6)
    assert grid.store.states(2) == {JobId(2): State.DONE}
    grid.engine.world.history.note_run(JobSpec(("work",)).shape("me"), 77, 1)
    asked, ask = [], offers.make_offer
    monkeypatch.setattr(
        offers,
        "make_offer",
        lambda world, site, shape_queue: asked.append(site) or ask(world, site, shape_queue),
    )
    grid.submit()
    assert 0 < len(asked) < 5


def test_waiting_jobs_share_what_their_descriptions_have_in_common():
    grid = VirtualGrid(cluster("a"))
    for name in ("first", "second"):
        grid.submit(name=name, env={"PATH": "/bin"}, hold=True)
    grid.restart()
    first, second = (live.submission.spec for live in grid.engine.world.submissions.values())
    assert (first.name, second.name) == ("first", "second")
    assert first.env is second.env


def test_status_queries_do_not_grow_with_the_jobs():
    def polls(size):
        grid = VirtualGrid(cluster("a", {"poll": 60}, cpus=500, run_s=1000))
        grid.tick_s = 5  # Validating 400 jobs after each short tick would take long.
        for _ in range(size):
            grid.submit()
        grid.run(590)
        return grid.clusters["a"].calls["Poll"]

    assert polls(1) == polls(400) == 10


def test_finished_jobs_leave_memory():
    grid = VirtualGrid(cluster("a"))
    grid.submit(array=array(20))
    grid.settle()
    world = grid.engine.world
    site = world.sites["a"]
    assert not any(
        (
            world.submissions,
            world.shape_queues,
            site.jobs,
            site.polling.observations,
            site.load.on_the_way,
            site.work.collects,
        )
    )
    assert not grid.clusters["a"].spool


def test_an_agent_may_ask_about_its_site_after_that_was_removed():
    queries = Queries(VirtualGrid(cluster("a")).engine.world)
    assert (queries.inventory("gone"), queries.places("gone"), queries.allocations("gone")) == (None, [], {})
