"""How long the engine waits for a server that has an input, in virtual time."""

from broker.engine.lifecycle.allocations import MAX_FETCHES
from broker.model.actions import Upload
from broker.model.events import InputsUnreadable
from broker.model.states import Cause, State
from tests.engine.virtual import Universe, cluster


class ServerDown(Universe):
    tries = 0

    def act(self, asked):
        for action in asked:
            if isinstance(action, Upload):
                self.tries += 1
                self.post(InputsUnreadable("a", action.allocation.token, {1: "it is down"}, frozenset([1])))
            else:
                super().act([action])


def test_a_job_fails_after_an_hour_of_tries_and_the_site_is_not_blamed():
    universe = ServerDown(cluster("a"))
    universe.submit()
    universe.run(3400)
    [job] = universe.store.jobs.values()
    assert not job.state.is_final
    assert universe.engine.world.sites["a"].obstacle() is None
    universe.run(400)
    [job] = universe.store.jobs.values()
    assert (job.state, job.cause, universe.tries) == (State.FAILED, Cause.MISSING_INPUT, MAX_FETCHES)
    assert job.reason.startswith("it is down")
