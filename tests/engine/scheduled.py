"""Virtual sites under a `[scheduling]` of the test's choice, with several users and a record of usage."""

from collections import Counter

from broker.engine import explain
from broker.model import events
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.scheduling import Scheduling
from broker.model.spec import Array, JobSpec
from tests.engine.virtual import VirtualGrid


class SchedulingGrid(VirtualGrid):
    """`direct` names the sites that have no queue of their own."""

    def __init__(self, *clusters, direct=(), **scheduling):
        self.scheduling, self.direct = Scheduling(**scheduling), direct
        super().__init__(*clusters)

    def restart(self):
        super().restart()
        self._inbox[0] = events.Configured(self._inbox[0].sites, self.scheduling)

    def _survey(self, name):
        if name not in self.direct:
            return super()._survey(name)
        site = self.clusters[name]
        tasks, site.tasks = site.tasks, []  # such a host reports itself empty
        inventory, site.tasks = site.inventory(), tasks
        return events.Surveyed(name, "virtual", False, inventory)

    def send(self, owner="me", jobs=None, cpus=None, time=None, priority=0, deadline=None, **needs):
        spec = JobSpec(
            ("work",),
            array=jobs and Array(Indices.span(1, jobs)),
            resources=Resources(cpus_per_task=cpus, walltime_s=time),
            needs=Needs(**needs),
            priority=priority,
            deadline=deadline,
        )
        return self.ask(events.SubmitAsked(owner, (spec,)))[0]

    def started(self):
        """Count the started jobs of each submission."""
        return Counter(job.number for job in self.executions)

    def start_order(self):
        return list(self.started())

    def sites_of(self, number):
        jobs = [job for job in self.store.jobs.values() if job.id.number == number]
        return [attempt.site for job in jobs for attempt in job.attempts]

    def reason(self, number):
        return explain.waiting_reason(self.engine.world, JobId(number))

    def ahead(self, number, member=None):
        world = self.engine.world
        ahead = explain.ahead_of(world, world.submissions[number], JobId(number, member))
        return ahead and (ahead.own, ahead.others)

    def advice(self, number):
        world = self.engine.world
        return explain.advice(world, world.submissions[number], JobId(number))
