"""All that the daemon may read of the engine's state. Queries return plain values and change nothing.

The engine may be one commit ahead of the store.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from broker.engine import explain
from broker.engine.expected_start import expected_start
from broker.engine.lifecycle import growth
from broker.engine.requests import submit
from broker.engine.state.penalties import WHOLE_SITE
from broker.engine.state.site import Site
from broker.engine.state.world import World
from broker.model.amendments import Amendment, Ceiling
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.inventory import Inventory, Machine
from broker.model.records import Allocation, DataSet, Job, SiteRecord, Submission
from broker.model.resources import Shape
from broker.model.sites import SiteSettings, login_owner
from broker.model.spec import JobSpec
from broker.model.states import AT_GATEWAY, AT_SITE, Health, State
from broker.model.units import HOUR
from broker.model.views import Ahead, ExpectedStart, UserView, Verdict

_TRIAL_TOKEN = "b" + "0" * 13


class SiteStatus(Struct, frozen=True, kw_only=True):
    settings: SiteSettings
    record: SiteRecord
    health: Health
    is_configured: bool
    is_avoided: bool
    obstacle: str | None
    survey_problem: str | None
    other_problem: str | None
    job_counts: Counter[State]
    machines: list[Machine]
    other_logins: list[str]

    @property
    def name(self) -> str:
        return self.settings.name


class Prospects(Struct, frozen=True):
    """What `broker why` says of a job's placement."""

    matched_at: float | None = None
    verdicts: list[Verdict] = []
    ahead: Ahead | None = None
    advice: list[str] = []
    start: ExpectedStart | None = None


class Queries:
    def __init__(self, world: World) -> None:
        self._world = world

    @property
    def policy(self) -> str:
        return self._world.scheduling.policy

    # Jobs

    def submissions(self) -> Iterator[Submission]:
        """Return the submissions that have unfinished jobs."""
        return (live.submission for live in self._world.submissions.values())

    def submission_count(self) -> int:
        return len(self._world.submissions)

    def submission(self, number: int) -> Submission | None:
        live = self._world.submissions.get(number)
        return live.submission if live else None

    def jobs(self, job_id: JobId) -> list[Job]:
        """Return the unfinished jobs under this id. A job that was never placed has no record."""
        live = self._world.submissions.get(job_id.number)
        if not live or job_id.member is None:
            return list(live.jobs.values()) if live else []
        return [job] if (job := live.jobs.get(job_id.member)) else []

    def job_counts(self) -> Counter[tuple[State, str]]:
        """Count unfinished jobs by state and site. The gateway's name is the empty string."""
        world = self._world
        counts = Counter({(state, ""): world.gateway_states[state] for state in sorted(AT_GATEWAY)})
        for site in world.sites.values():
            counts.update({(state, site.settings.title): site.load.states[state] for state in AT_SITE})
        return counts

    def earliest_arrivals(self) -> Iterator[tuple[State, str, float]]:
        """Yield since when jobs have been in a state at a site. Jobs that may not start yet are left out."""
        for shape_queue in self._world.shape_queues.values():
            if ready := [live.submission for live in shape_queue.ready_submissions()]:
                yield State.WAITING, "", min(max(each.submitted_at, each.spec.begin or 0) for each in ready)
        for site in self._world.sites.values():
            earliest: dict[State, float] = {}
            for members in site.jobs.values():
                for job in members.values():
                    attempt = job.attempts[-1]
                    since = attempt.ended_at or attempt.started_at or attempt.placed_at
                    if since < earliest.setdefault(job.state, since):
                        earliest[job.state] = since
            yield from ((state, site.settings.title, since) for state, since in earliest.items())

    def user(self, name: str, counts: dict[State, int]) -> UserView:
        scheduling, account = self._world.scheduling, self._world.usage.shares.users[name]
        return UserView(
            name=name,
            counts=counts,
            cpus=account.cpus,
            core_hours=account.spent(self._world.now, scheduling.half_life) / HOUR,
            share=scheduling.for_user(name).share,
        )

    # Data sets

    def data_sets(self) -> list[DataSet]:
        """Return the data sets of all owners, including removed ones that still have copies."""
        return list(self._world.data_sets.records.values())

    def data_set(self, id: str) -> DataSet | None:
        return self._world.data_sets.records.get(id)

    def data_set_named(self, owner: str, name: str) -> DataSet | None:
        return self._world.data_sets.named.get((owner, name))

    def is_needed(self, data_set: DataSet) -> bool:
        return data_set.is_incomplete or self._world.reader_of(data_set.owner, data_set.name) is not None

    # Explanations

    def reason_at_gateway(self, job_id: JobId, state: State) -> str:
        return submit.HELD_REASON if state is State.HELD else explain.waiting_reason(self._world, job_id)

    def forced_holds(self, job_id: JobId) -> list[Job]:
        """Return the jobs under this id that are held for another reason than their owner's request."""
        held = (job for job in self.jobs(job_id) if job.state is State.HELD)
        return [job for job in held if job.reason not in (None, submit.HELD_REASON)]

    def site_trouble(self, job: Job) -> str | None:
        return explain.site_trouble(self._world, job)

    def scheduler_reason(self, job: Job) -> str | None:
        return explain.scheduler_reason(self._world, job)

    def ceiling(self, submission: Submission, amendment: Amendment) -> Ceiling:
        return growth.ceiling_for(self._world, amendment.applied_to(submission.spec).shape(submission.owner))

    def prospects(self, job_id: JobId, *, is_waiting: bool) -> Prospects:
        world = self._world
        if job_id.number not in world.submissions:
            return Prospects()
        live = world.part_of(job_id)
        match = explain.last_match(world, live, is_waiting)
        ahead = explain.ahead_of(world, live, job_id) if is_waiting else None
        start = expected_start(world, live, job_id, ahead)
        return Prospects(match.time, match.verdicts, ahead, explain.advice(world, live, job_id), start)

    def has_shape(self, shape: Shape) -> bool:
        """Tell whether an unfinished job has this shape, which has then passed a trial already."""
        return shape in self._world.shape_queues

    def check_data_sets(self, owner: str, specs: Sequence[JobSpec]) -> None:
        submit.check_data_sets(self._world, owner, specs)

    def trial(self, shape: Shape, jobs: int) -> tuple[list[Allocation], list[Verdict]]:
        """Return the allocations that `jobs` jobs of this shape could get, the best first."""
        offers, match = submit.trial(self._world, shape)
        allocations = [
            Allocation(
                token=_TRIAL_TOKEN,
                site=offer.site,
                queue=offer.candidate.queue.name,
                shape=shape,
                layout=offer.candidate.layout,
                tasks=max(min(jobs, offer.room), 1),
                created_at=0,
            )
            for offer in sorted(offers, key=lambda offer: not offer.room)
        ]
        return allocations, match.verdicts

    # Sites. In a shared service, each login at a site counts as a site of its own.

    def site_settings(self) -> dict[str, SiteSettings]:
        return {name: site.settings for name, site in self._world.sites.items()}

    def site(self, name: str) -> SiteStatus:
        site = self._world.sites[name]
        problems = site.work.cancel_problems.values()
        cancels = (f"a cancel failed, and is tried again: {why}" for why in problems)
        limits = (each.reason for each in site.penalties.limits.values())
        return SiteStatus(
            settings=site.settings,
            record=site.record,
            health=site.health,
            is_configured=site.configured,
            is_avoided=WHOLE_SITE in site.penalties.avoided,
            obstacle=site.obstacle(),
            survey_problem=site.survey_problem,
            other_problem=site.polling.problem or next(cancels, None) or next(limits, None),
            job_counts=site.load.states.copy(),
            machines=_machines(site),
            other_logins=[each.name for each in site.siblings],
        )

    def one_login_per_site(self) -> list[str]:
        """Pick each site's least healthy community account, or else the healthiest login of any user."""

        def rank(site: Site) -> tuple[bool, bool, float]:
            is_common, is_up = not login_owner(site.name), site.health is Health.UP
            return is_common, is_up != is_common, site.record.surveyed_at or 0

        sites = self._world.sites.values()
        logins = (site for site in sites if site.settings.members is None or "@" in site.name)
        return list({site.settings.title: site.name for site in sorted(logins, key=rank)}.values())

    def inventory(self, name: str) -> Inventory | None:
        site = self._world.sites.get(name)  # An agent outlives its site for a moment.
        return site.record.inventory if site else None

    def spool_of(self, name: str) -> str | None:
        site = self._world.sites.get(name)
        return site.settings.spool if site else None

    def allocations(self, name: str | None = None) -> dict[str, Allocation]:
        """Return one site's allocations by token, or those of all sites. The result must not be changed."""
        if name is None:
            return {t: each for site in self._world.sites.values() for t, each in site.allocations.items()}
        site = self._world.sites.get(name)
        return site.allocations if site else {}

    def native_task_count(self, name: str) -> int:
        site = self._world.sites.get(name)
        return site.load.queued + site.load.running if site else 0

    def job_count(self, name: str) -> int:
        site = self._world.sites.get(name)
        return site.load.states.total() if site else 0

    def places(self, name: str) -> list[Place]:
        site = self._world.sites.get(name)
        return site.places() if site else []

    def unended_attempts(self, name: str, tokens: Collection[str]) -> Iterator[tuple[str, Submission]]:
        """Yield the token and submission of each attempt under these tokens, and of each raced attempt."""
        if not (site := self._world.sites.get(name)):
            return
        jobs = [(token, job) for token in tokens for job in site.jobs.get(token, {}).values()]
        for token, job in jobs + [(place.token, job) for place, job in site.rivals.items()]:
            if not job.attempt.ending and (submission := self.submission(job.id.number)):
                yield token, submission


def _machines(site: Site) -> list[Machine]:
    machines = site.record.inventory.machines if site.record.inventory else ()
    if site.record.has_queue:
        return list(machines)
    # A plain host has no scheduler that counts the CPUs of our jobs.
    used = sum(load.added().cpus for load in site.load.queues.values()) + site.taken_by_siblings().cpus
    return [replace(machine, free_cpus=max(machine.free_cpus - used, 0)) for machine in machines]
