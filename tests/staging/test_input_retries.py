"""How long the engine waits for a server that has an input, in virtual time."""

from broker.engine.lifecycle.allocations import MAX_FETCHES
from broker.model.actions import Upload
from broker.model.events import InputsUnreadable
from broker.model.states import Cause, State
from tests.engine.virtual import VirtualGrid, cluster


class ServerDown(VirtualGrid):
    tries = 0

    def act(self, asked):
        for action in asked:
            if isinstance(action, Upload):
                self.tries += 1
                self.post(InputsUnreadable("a", action.allocation.token, {1: "it is down"}, frozenset([1])))
            else:
                super().act([action])


def test_a_job_fails_after_an_hour_of_tries_and_the_site_is_not_blamed():
    grid = ServerDown(cluster("a"))
    grid.submit()
    grid.run(3400)
    [job] = grid.store.jobs.values()
    assert not job.state.is_final
    assert grid.engine.world.sites["a"].obstacle() is None
    grid.run(400)
    [job] = grid.store.jobs.values()
    assert (job.state, job.cause, grid.tries) == (State.FAILED, Cause.MISSING_INPUT, MAX_FETCHES)
    assert job.reason.startswith("it is down")
