"""The real engine as a placer. Its actions are carried out at the virtual sites, which never fail."""

from functools import partial

from broker.engine import explain
from broker.engine.engine import REBALANCE_S, Engine
from broker.engine.expected_start import expected_start
from broker.matching.policies import STANDBY_AFTER_S, Policy
from broker.model import actions, events
from broker.model.errors import BrokerError
from broker.model.evidence import AttemptStatus, ExitRecord, Place
from broker.model.ids import JobId
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.native import Accepted, Limit, NativeJob, Phase
from broker.model.records import LiveRecords, Role
from broker.model.resources import Needs, Resources
from broker.model.scheduling import Scheduling
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.states import Health
from broker.model.views import ExpectedStart
from broker.simulation.cluster import Cluster, Task
from broker.simulation.grid import CALL_S, Forecast, Grid, SiteLoad
from broker.simulation.workload import Arrival

_EPOCH = 10.0**9  # The engine treats a time of 0 as no time.
_MOMENT_S = 0.001  # This keeps rounding from making a timer early.
ASKED_AFTER_S = 45  # `broker why` is asked about each job that has not started by then.
_POLL_S = 10.0**12  # No hint is lost here, so the only polls that matter are those of `_poll_limits`.


class Gateway:
    def __init__(self, grid: Grid, policy: Policy, scheduling: Scheduling, race: int = 1) -> None:
        self.moves = 0
        self._needs = Needs(race=race)
        self._grid = grid
        self._engine = Engine(LiveRecords(), seed=grid.scenario.seed, now=_EPOCH, policies=lambda _: policy)
        self._sites = {site.name: site for site in grid.sites}
        self._settings = {
            site.name: SiteSettings(name=site.name, poll=_POLL_S, speed=site.speed) for site in grid.sites
        }
        self._may_move = scheduling.max_moves > 0
        self._jobs: dict[int, Arrival] = {}  # by number, until they start
        self._numbers: dict[Place, int] = {}  # of the jobs whose tickets are still to be won
        self._tasks: dict[Place, Task] = {}
        self._tickets: dict[Place, AttemptStatus] = {}
        self._sent: set[int] = set()  # the numbers of the unstarted jobs that have left the gateway
        self._expected: dict[int, tuple[float, ExpectedStart]] = {}  # by number, with the time of asking
        self._free_cpus: dict[str, int] = {}  # by the last inventories
        self._inbox: list[events.Event] = []
        self._unread: dict[str, tuple[float, SiteLoad]] = {}
        self._step_is_due = self._review_is_due = False
        self._reviewed_at = 0.0
        self._step(
            events.Configured(tuple(self._settings.values()), scheduling),
            *(events.HealthChanged(name, Health.UP) for name in self._sites),
        )

    def submit(self, job: Arrival) -> None:
        resources = Resources(tasks=job.cpus, walltime_s=job.requested_s)
        spec = JobSpec(("work",), resources=resources, needs=self._needs)
        answer = self._step(events.SubmitAsked(f"user{job.user}", (spec,)))
        if isinstance(answer, BrokerError):
            raise answer
        assert isinstance(answer, list)
        self._jobs[answer[0]] = job
        self._grid.after(ASKED_AFTER_S, partial(self._ask_why, JobId(answer[0])))

    def _ask_why(self, job: JobId) -> None:
        if job.number in self._jobs:
            self._step()
            world = self._engine.world
            live = world.submissions[job.number]
            if expected := expected_start(world, live, job, explain.ahead_of(world, live, job)):
                self._expected[job.number] = self._grid.now, expected

    def surveyed(self, site: Cluster, load: SiteLoad) -> None:
        """Take an inventory.

        If it can change nothing, it waits for the next step or for a later inventory.
        """
        self._unread.pop(site.name, None)
        self._unread[site.name] = self._grid.now, load
        self._free_cpus[site.name] = load.free_cpus
        if self._might_act({site.name: load.free_cpus}):
            self._step()

    def _might_act(self, free_cpus: dict[str, int]) -> bool:
        """Tell whether a job waits at the gateway, or a queued one could try these sites' idle CPUs."""
        return len(self._jobs) > len(self._sent) or any(
            self._might_move(each, free_cpus) for each in self._jobs
        )

    def _might_move(self, number: int, free_cpus: dict[str, int]) -> bool:
        cpus, world = self._jobs[number].cpus, self._engine.world
        if not (roomy := {name for name, free in free_cpus.items() if free >= cpus}):
            return False
        job = world.submissions[number].jobs[0]
        tried = (each.site for each in (*job.attempts[-1:], *job.rivals))
        return job.moves < world.scheduling.max_moves and bool(roomy.difference(tried))

    def _post(self, event: events.Event) -> None:
        self._inbox.append(event)
        if not self._step_is_due:
            self._step_is_due = True
            self._grid.after(0, self._step)

    def _step(self, *asked: events.Event) -> object:
        now = self._grid.now
        news: list[events.Event] = []
        for name, (time, load) in self._unread.items():
            news += [events.Tick(_EPOCH + time), _survey(self._sites[name], load)]
            news += self._poll_limits(self._sites[name], load.at_limit)
        step = self._engine.step([*news, events.Tick(_EPOCH + now), *self._inbox, *asked])
        self._unread, self._inbox, self._step_is_due = {}, [], False
        for action in step.actions:
            self._carry_out(action)
        if now - self._reviewed_at >= REBALANCE_S:
            self._reviewed_at = now
        elif not self._review_is_due:  # The engine has not looked for moves since this news.
            self._review_is_due = True
            self._grid.after(REBALANCE_S + _MOMENT_S, self._review)
        return step.answers[-1]

    def _review(self) -> None:
        self._review_is_due = False
        if self._grid.now - self._reviewed_at >= REBALANCE_S and self._might_act(self._free_cpus):
            self._step()

    def _review_later(self, site: Cluster, place: Place, after_s: float) -> None:
        """Step the engine whenever a job's wait has doubled, because time alone may make the job move."""

        def look() -> None:
            if (task := self._tasks.get(place)) and task in site.pending and place in self._numbers:
                may_stand_by = STANDBY_AFTER_S <= after_s < 4 * STANDBY_AFTER_S
                if may_stand_by or self._might_move(self._numbers[place], self._free_cpus):
                    self._step()
                self._review_later(site, place, 2 * after_s)

        self._grid.after(after_s, look)

    def _carry_out(self, action: actions.Action) -> None:
        site = self._sites[action.site]
        later = partial(self._grid.after, CALL_S)
        match action:
            case actions.Upload(attempts=attempts):
                self._sent.update(attempt.job.number for attempt in attempts)
                later(partial(self._upload, site, action))
            case actions.Submit():
                later(partial(self._submit, site, action))
            case actions.Recall():
                later(partial(self._recall, site, action))
            case actions.Choose():
                later(partial(self._choose, site, action))
            case actions.Cancel():
                later(partial(self._cancel, site, action))
            # No placement depends on the other actions, so their answers wait for the next step.
            case actions.Poll(attempts=attempts):
                self._inbox.append(self._poll(site, [each.place for each in attempts]))
            case actions.Collect(requests=requests):
                for request in requests:
                    del self._tickets[request.place]
                deliveries = tuple(events.Delivery(request.place) for request in requests)
                self._inbox.append(events.Collected(site.name, deliveries))
            case actions.Sweep(tokens=tokens):
                self._inbox.append(events.Swept(site.name, tokens))
            case _:
                raise NotImplementedError(f"virtual sites cannot carry out {type(action).__name__}")

    def _upload(self, site: Cluster, action: actions.Upload) -> None:
        queue = next(each for each in site.queues if each.name == action.allocation.queue)
        is_held = action.allocation.role is Role.RACING
        for attempt in action.attempts:
            place, number = attempt.place, attempt.job.number
            if number in self._jobs:  # A standby's upload may end after its job has started.
                self._numbers[place] = number
                claim, end = partial(self._claim, site, place), partial(self._end, site, place)
                self._tasks[place] = Task(self._jobs[number], claim, end, queue, is_held)
            self._tickets[place] = AttemptStatus(place)
        self._post(events.Uploaded(site.name, action.allocation.token))

    def _submit(self, site: Cluster, action: actions.Submit) -> None:
        token = action.allocation.token
        places = [Place(token, slot) for slot in range(1, action.allocation.tasks + 1)]
        self._post(events.SubmitAnswered(site.name, token, Accepted(tuple(map(_native_id, places)))))
        for place in filter(self._tasks.__contains__, places):
            self._grid.enqueue(site, self._tasks[place])
            if self._may_move and self._tasks[place] in site.pending and not self._tasks[place].is_held:
                self._review_later(site, place, self._settings[site.name].move_after + _MOMENT_S)

    def _claim(self, site: Cluster, place: Place, task: Task) -> bool:
        if self._tickets[place].recalled_as:
            return False
        if task.is_held:
            self._post(events.Sighted(site.name, (AttemptStatus(place, waiting=True),)))
            return True
        number = self._numbers.pop(place)
        del self._jobs[number]
        if number in self._expected:
            asked_at, expected = self._expected.pop(number)
            self._grid.forecasts.append(
                Forecast(self._grid.now - asked_at, expected.least_s, expected.most_s)
            )
        self._sent.discard(number)
        self._tickets[place] = AttemptStatus(place, claimed_by=_native_id(place))
        self._post(events.Sighted(site.name, (self._tickets[place],)))
        return True

    def _choose(self, site: Cluster, action: actions.Choose) -> None:
        self._post(events.Chosen(site.name, action.places))
        for place in action.places:
            task = self._tasks[place]
            self._grid.release(site, task)
            self._claim(site, place, task)

    def _end(self, site: Cluster, place: Place, task: Task) -> None:
        del self._tasks[place]
        record = ExitRecord(0, walltime_s=task.job.run_s / site.speed)
        self._tickets[place] = AttemptStatus(place, claimed_by=_native_id(place), record=record)
        self._post(events.Sighted(site.name, (self._tickets[place],)))

    def _recall(self, site: Cluster, action: actions.Recall) -> None:
        there = [(place, name) for place, name in action.names if place in self._tickets]
        for place, name in there:
            if not self._tickets[place].claimed_by:
                self._tickets[place] = AttemptStatus(place, recalled_as=name)
                self._sent.discard(self._numbers.pop(place))
                self.moves += 1
        self._post(events.Recalled(site.name, tuple(self._tickets[place] for place, _ in there)))

    def _cancel(self, site: Cluster, action: actions.Cancel) -> None:
        for place in action.places:
            if task := self._tasks.pop(place, None):
                self._grid.cancel(site, task)
            self._tickets.pop(place, None)
            self._numbers.pop(place, None)
        self._post(events.Cancelled(site.name, action.places))

    def _poll_limits(self, site: Cluster, at_limit: frozenset[Task]) -> list[events.Polled]:
        """Return the poll that goes with an inventory, if it has anything new to tell."""
        if (
            not any(task.job.site is None for task in at_limit)
            and not self._engine.world.sites[site.name].load.limited
        ):
            return []
        places = [place for place in self._numbers if self._tasks.get(place) in site.pending]
        return [self._poll(site, places, at_limit)]

    def _poll(
        self, site: Cluster, places: list[Place], at_limit: frozenset[Task] = frozenset()
    ) -> events.Polled:
        listed = tuple(
            NativeJob(
                id=_native_id(place),
                name=place.token,
                task=place.slot,
                phase=Phase.PENDING if self._tasks[place] in site.pending else Phase.RUNNING,
                limit=Limit.USER if self._tasks[place] in at_limit else None,
            )
            for place in places
            if place in self._tasks
        )
        if at_limit:  # A user at the limit runs something, and a listing has all of the user's jobs.
            listed += (NativeJob(id="own", name="own", phase=Phase.RUNNING),)
        return events.Polled(
            site.name, tuple(self._tickets.get(place, AttemptStatus(place)) for place in places), listed
        )


def _native_id(place: Place) -> str:
    return f"{place.token}_{place.slot}"


def _survey(site: Cluster, load: SiteLoad) -> events.Surveyed:
    queues = tuple(
        Queue(
            name=queue.name,
            machines=("pool",),
            is_default=queue is site.queues[-1],
            max_walltime_s=queue.max_s,
            pending_jobs=len(backlog),
            pending_cpus=sum(backlog),
        )
        for queue, backlog in zip(site.queues, load.backlogs, strict=True)
    )
    machine = Machine(name="pool", cpus=site.cpus, free_cpus=load.free_cpus)
    return events.Surveyed(site.name, "virtual", True, Inventory(queues=queues, machines=(machine,)))
