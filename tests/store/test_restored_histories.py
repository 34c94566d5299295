"""Seeded histories in which the store goes back in time and the sites do not."""

from copy import deepcopy

from broker.engine import restoring
from broker.model.events import ControlAsked
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Changes
from broker.model.resources import Needs
from broker.model.spec import Array
from broker.model.states import Control, State
from tests.engine.virtual import Universe, cluster

SEEDS = range(45)
NEEDS = [Needs(), Needs(), Needs(pack=True), Needs(race=2)]


def play(seed, distrust):
    sites = cluster("a", {"move_after": 3}), cluster("b", {"move_after": 3}, cpus=2)
    universe = Universe(*sites, seed=seed, faults=0.08)
    chance, backup_at = universe.random, universe.random.randrange(2, 10)
    for turn in range(backup_at + chance.randrange(1, 6)):
        universe.submit(array=Array(Indices.span(1, chance.randint(1, 5))), needs=chance.choice(NEEDS))
        control = chance.choice([Control.HOLD, Control.RELEASE, Control.MIGRATE])
        universe.ask(ControlAsked(control, (JobId(chance.randint(1, turn + 1)),)))
        if turn == backup_at:
            backup = deepcopy(universe.store)
        sites[0].blocked = chance.random() < 0.4
        universe.run(chance.choice([0, 0.5, 1, 4]))
    backup.commit(distrust(backup.load(), seed=seed, now=universe.now))
    universe.store, universe.faults, sites[0].blocked = backup, 0, False
    for site in sites:  # as daemon/strays.py does
        for place, directory in site.spool.items():
            if place.token not in backup.allocations and directory.ticket in (("ready",), ("held",)):
                directory.ticket = ("gateway", "stray")
    universe.restart()
    universe.run(90)
    return universe


def states(universe):
    return {job: state for n in universe.store.submissions for job, state in universe.store.states(n).items()}


def test_a_restore_runs_nothing_twice_and_loses_nothing():
    released = 0
    for seed in SEEDS:
        universe = play(seed, restoring.distrust)
        assert max(universe.executions.values(), default=0) <= 1, seed
        assert all(state.is_final or state is State.HELD for state in states(universe).values()), seed
        unrun = tuple(job for job in states(universe) if not universe.executions[job])
        released += universe.ask(ControlAsked(Control.RELEASE, unrun))
        universe.run(90)
        assert {universe.executions[job] for job in states(universe)} <= {1}, seed
    assert released


def test_these_histories_do_run_jobs_twice_without_the_holds():
    plays = (play(seed, lambda *_, **__: Changes()) for seed in SEEDS)
    assert any(max(universe.executions.values(), default=0) > 1 for universe in plays)
