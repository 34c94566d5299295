"""An event costs no more when there are more shapes, nodes, sites or jobs that it does not affect.

Work is counted as the lines of Python that the engine runs.
"""

import sys
from functools import partial

import pytest

from broker.engine.engine import Engine
from broker.model import actions, events
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.records import LiveRecords
from broker.model.resources import Needs, Resources
from broker.model.sites import SiteSettings
from broker.model.spec import Array, Dependency, JobSpec
from broker.model.states import Control, Health, State
from broker.model.units import GIB

job = partial(JobSpec, ("work",))


def lines_run(call, *arguments):
    lines, earlier = 0, sys.gettrace()

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        call(*arguments)
    finally:
        sys.settrace(earlier)
    return lines


def survey(site, nodes=1, *, has_queue=True, cpus=2):
    machines = tuple(
        Machine(name=f"n{n}", cpus=cpus, free_cpus=cpus - n % 2, memory_bytes=64 * GIB) for n in range(nodes)
    )
    queue = Queue(name="q", machines=tuple(each.name for each in machines), is_default=True)
    inventory = Inventory(queues=(queue,), machines=machines)
    assert inventory.members  # The site's agent counts the machines, outside the engine.
    return events.Surveyed(site, "virtual", has_queue, inventory)


class Gateway:
    """An engine whose clock stands still, and whose sites answer nothing."""

    def __init__(self, sites=1, **traits):
        self.engine, names = Engine(LiveRecords(), seed=1, now=0), [f"s{n}" for n in range(sites)]
        self.step(events.Configured(tuple(SiteSettings(name=name) for name in names)))
        self.step(*(events.HealthChanged(name, Health.UP) for name in names))
        self.step(*(survey(name, **traits) for name in names))

    def step(self, *happened):
        self.last = self.engine.step(happened)
        assert not any(isinstance(each, Exception) for each in self.last.answers), self.last.answers
        return self.last

    def submit(self, *specs):
        return self.step(events.SubmitAsked("me", specs)).answers[0]

    def cancel(self, *ids):
        self.step(events.ControlAsked(Control.CANCEL, ids))

    def sent(self):
        uploads = (each for each in self.last.actions if isinstance(each, actions.Upload))
        return [attempt.job for upload in uploads for attempt in upload.attempts]

    def catch_up(self):
        while self.engine.is_behind:
            self.step()


@pytest.mark.parametrize("has_queue", [False, True])
def test_the_next_job_is_sent_as_cheaply_however_many_shapes_wait(has_queue):
    def work(shapes):
        gateway = Gateway(has_queue=has_queue)
        gateway.submit(*(job(resources=Resources(walltime_s=600 + n)) for n in range(shapes)))
        upload = gateway.last.actions[0]
        gateway.catch_up()
        if has_queue:  # A site with a queue has room for every shape, but only for a few uploads.
            lines = lines_run(gateway.step, events.Uploaded(upload.site, upload.allocation.token))
        else:
            lines = lines_run(gateway.cancel, upload.attempts[0].job)
        assert len(gateway.sent()) == 1
        gateway.engine.validate()
        return lines

    assert work(1000) < 1.2 * work(100)


def test_a_submit_costs_the_same_however_many_pools_there_are():
    def work(pools):
        gateway = Gateway(cpus=1000)
        for n in range(pools):
            gateway.step(events.SubmitAsked(f"user{n}", (job(needs=Needs(pack=True)),)))
        assert len(gateway.engine.world.pack_allocations) == pools
        return lines_run(gateway.submit, job(hold=True))

    assert work(40) < 1.2 * work(4)


@pytest.mark.parametrize(
    ("requires", "growth"), [(None, 1.2), ("memory > 1000 && queue_cpus > 2", 1.2), ("free_cpus > 1", 10)]
)
def test_only_a_fact_of_each_node_makes_matching_grow_with_the_nodes(requires, growth):
    def work(nodes):
        gateway, spec = Gateway(nodes=nodes), partial(job, needs=Needs(requires=requires))
        gateway.submit(spec())  # The first shape has the site's totals counted.
        lines = lines_run(gateway.submit, spec(resources=Resources(cpus_per_task=2, memory_per_node=GIB)))
        assert gateway.sent()
        return lines

    assert work(2000) < growth * work(200)


def test_a_submit_is_placed_as_cheaply_however_many_sites_have_changed():
    def work(sites):
        gateway = Gateway(sites)
        gateway.submit(job(hold=True), job())
        gateway.step(*(survey(f"s{n}", cpus=4) for n in range(sites)))
        gateway.submit(job())
        lines = lines_run(gateway.submit, job())
        assert gateway.sent()
        return lines

    assert work(600) < 1.2 * work(60)


def test_cancelling_parents_costs_no_more_than_their_number():
    def work(count):
        gateway = Gateway()
        after = tuple(Dependency(sibling=n, any_end=True) for n in range(count))
        *parents, child = gateway.submit(*[job(hold=True)] * count, job(after=after))
        lines = lines_run(gateway.cancel, *map(JobId, parents))
        assert gateway.sent() == [JobId(child)]
        return lines

    assert work(500) < 10 * work(50)


@pytest.mark.parametrize("pack", [False, True])
def test_an_array_with_a_step_costs_the_same_at_any_size(pack):
    def work(last):
        gateway, array = Gateway(), Array(Indices.parse(f"1-{last}:2"))
        follower = job(array=array, after=(Dependency(sibling=0, by_index=True),))
        lines = lines_run(gateway.submit, job(array=array, needs=Needs(pack=pack)), follower)
        assert gateway.sent()[:2] == [JobId(1, 1), JobId(1, 3)]
        lines += lines_run(gateway.cancel, JobId(1, 1), JobId(1, 2001))
        assert gateway.engine.world.submissions[2].submission.counts[State.FAILED] == 2
        return lines

    assert work(100_000) < 1.2 * work(10_000)


def test_cancelling_every_second_job_costs_no_more_than_their_number():
    def work(count):
        gateway = Gateway()
        gateway.submit(job(array=Array(Indices.span(1, 2 * count + 1)), hold=True))
        lines = lines_run(gateway.cancel, *(JobId(1, 2 * n + 1) for n in range(count)))
        assert gateway.last.answers == [count]
        return lines

    assert work(500) < 10.5 * work(50)


def test_a_long_step_can_pause_as_often_at_any_size():
    def longest_part(count):
        gateway = Gateway()
        ids = tuple(map(JobId, gateway.submit(*[job(hold=True)] * count)))
        parts = gateway.engine.step_in_parts([events.ControlAsked(Control.CANCEL, ids)])
        longest = 0
        while gateway.engine.world.submissions:
            longest = max(longest, lines_run(next, parts))
        return longest

    assert longest_part(1000) < 1.2 * longest_part(100)
