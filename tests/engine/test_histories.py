"""Seeded histories of crashes and of lost, late and repeated replies."""

from collections import Counter

import pytest
from msgspec.structs import replace

from broker.engine import judging, migrating, sending
from broker.engine.recalling import won
from broker.model.events import ControlAsked
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Role
from broker.model.resources import Needs
from broker.model.spec import Array, Dependency
from broker.model.states import Cause, Control, State
from tests.engine.virtual import Universe, cluster

CONTROLS = [control for control in Control if control is not Control.RETRY]
NEEDS = [Needs(), Needs(), Needs(pack=True), Needs(race=2)]


def play(seed):
    universe = Universe(
        cluster("a", {"move_after": 6}), cluster("b", {"move_after": 6}, cpus=2), seed=seed, faults=0.08
    )
    chance, acknowledged, cancelled = universe.random, [], set()
    for _ in range(25):
        if chance.random() < 0.5 or not acknowledged:
            array = chance.choice(
                [None, Array(Indices.span(1, chance.randint(1, 9)), chance.choice([None, 3]))]
            )
            after = (
                (Dependency(str(chance.choice(acknowledged)), any_end=True),)
                if acknowledged and chance.random() < 0.2
                else ()
            )
            acknowledged += filter(
                None, [universe.submit(array=array, after=after, needs=chance.choice(NEEDS))]
            )
        else:
            job, control = (
                chance.choice(list(universe.store.states(chance.choice(acknowledged)))),
                chance.choice(CONTROLS),
            )
            cancelled |= {job} if control is Control.CANCEL else set()
            universe.ask(ControlAsked(control, (job,)))
        universe.clusters["a"].blocked = chance.random() < 0.3
        universe.run(chance.choice([0, 0.5, 1, 4]))

    universe.faults, universe.clusters["a"].blocked = 0, False
    for _ in range(3):  # a hold that is under way ends as a held job
        for control in (Control.RELEASE, Control.RESUME):
            universe.ask(ControlAsked(control, tuple(map(JobId, universe.store.submissions))))
        universe.run(12)
    universe.settle()
    return universe, acknowledged, cancelled


def check(universe, acknowledged, cancelled):
    store = universe.store
    assert set(acknowledged) <= set(store.submissions), "an acknowledged job was lost"
    assert max(universe.executions.values(), default=0) <= 1, "a job ran twice"
    for number, submission in store.submissions.items():
        states = store.states(number)
        assert len(states) == len(submission.indices), "a job of an array was lost"
        assert Counter(states.values()) == submission.counts
        for job, state in states.items():
            if state is State.DONE:
                assert universe.executions[job] == 1 and job in universe.home, "done without its outputs"
            elif state is State.CANCELLED:
                assert job in cancelled
            else:  # only a job whose allocation was killed under it may fail
                assert (store.jobs[job].cause, universe.executions[job]) == (Cause.LOST, 1)
                assert universe.mishaps["requeued"]


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 3000), marks=pytest.mark.slow)], ids=["quick", "long"]
)
@pytest.mark.timeout(900)
def test_no_job_is_lost_and_none_runs_twice(seeds):
    mishaps = Counter()
    for seed in seeds:
        try:
            universe, *rest = play(seed)
            check(universe, *rest)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        mishaps += universe.mishaps
    assert len(mishaps) == 17, f"a kind of fault never happened: {mishaps}"


def trusting_the_recall(monkeypatch):
    monkeypatch.setattr(migrating, "take_back", lambda world, job, *_: won(world, job))


def trusting_an_absence(monkeypatch):
    monkeypatch.setattr(judging, "_miss", lambda world, site, job, _: judging.conclude(world, site, job))


def opening_every_raced_ticket(monkeypatch):
    real = sending.upload

    def upload(world, allocation, jobs):
        real(world, allocation, jobs)
        if allocation.role is Role.RACING:
            world.actions[-1] = replace(world.actions[-1], allocation=replace(allocation, role=Role.NATIVE))

    monkeypatch.setattr(sending, "upload", upload)


@pytest.mark.parametrize("mistake", [trusting_the_recall, trusting_an_absence, opening_every_raced_ticket])
def test_the_histories_catch_a_broken_rule(monkeypatch, mistake):
    mistake(monkeypatch)
    with pytest.raises(AssertionError):
        for seed in range(150):
            check(*play(seed))
