"""Jobs that a program submits one by one, in a burst, go to a site together."""

from broker.engine.engine import BURST_PATIENCE_S, Engine
from broker.model.events import (
    Configured,
    HealthChanged,
    SubmitAnswered,
    SubmitAsked,
    Surveyed,
    Tick,
    Uploaded,
)
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.native import Accepted
from broker.model.records import LiveRecords
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.states import Health

IN_BURST = SubmitAsked("me", (JobSpec(("true",), directory="/"),), in_burst=True)


def engine_with_a_site():
    engine = Engine(LiveRecords(), seed=1, now=0)
    inventory = Inventory(
        queues=(Queue(name="all", machines=("node",)),),
        machines=(Machine(name="node", cpus=1000, free_cpus=1000),),
    )
    site = SiteSettings(name="a", scheduler="slurm", max_queued=1000)
    engine.step([Configured((site,)), HealthChanged("a", Health.UP), Surveyed("a", "slurm", True, inventory)])
    return engine


def sizes_sent(engine, now, *events):
    return [each.tasks for each in engine.step([Tick(now), *events]).changes.allocations.values()]


def test_a_burst_is_placed_once_it_pauses():
    engine = engine_with_a_site()
    assert [sizes_sent(engine, turn / 100, IN_BURST) for turn in range(5)] == [[]] * 5
    assert sizes_sent(engine, 0.25) == [5]


def test_a_burst_that_goes_on_is_placed_meanwhile():
    engine = engine_with_a_site()
    sent = [sizes_sent(engine, turn / 16, IN_BURST) for turn in range(16 * BURST_PATIENCE_S + 1)]
    assert list(filter(None, sent)) == [[len(sent)]]


def test_jobs_are_batched_while_a_native_submit_is_slow():
    engine, plain = engine_with_a_site(), SubmitAsked("me", IN_BURST.specs)
    [upload] = engine.step([plain]).actions
    engine.step([Uploaded("a", token := upload.allocation.token)])
    assert [sizes_sent(engine, turn / 10, plain) for turn in range(5)] == [[]] * 5
    assert sizes_sent(engine, 0.5, SubmitAnswered("a", token, Accepted(("1",)))) == [1, 5]
