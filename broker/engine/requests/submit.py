"""Accept new jobs. If one job of a request is refused, all are."""

from collections.abc import Sequence
from difflib import get_close_matches

from msgspec.structs import replace

from broker.engine.lifecycle import dependencies
from broker.engine.placement import offers, priority
from broker.engine.requests import data_sets
from broker.engine.state.shape_queue import NONE, Match, ShapeQueue
from broker.engine.state.world import World
from broker.matching.expressions import parse_expression
from broker.matching.feasibility import check_site_values
from broker.matching.ranking import Offer
from broker.model.errors import FitsNowhereError, InvalidError, NotFoundError
from broker.model.events import ParentProgress, SubmitAsked
from broker.model.records import Submission
from broker.model.resources import Shape
from broker.model.spec import Dependency, JobSpec
from broker.model.states import State

HELD_REASON = "held on request; `broker release` lets it go"


def on_submit(world: World, event: SubmitAsked) -> list[int]:
    _check_room(world, event)
    parents = dict(event.parents)
    submissions = []
    for position, asked in enumerate(event.specs):
        submission = _new_submission(world, event.owner, asked, position, event.key)
        spec, number = submission.spec, submission.number
        for dependency in spec.after:
            parent = dependencies.parent_of(dependency)
            dependencies.check_parent(spec, dependency, parent, parents.get(parent.number))
        if spec.deadline and spec.deadline <= world.now:
            raise InvalidError("the job's deadline has passed already; give a later one")
        if event.manifests and (manifest := event.manifests[position]):
            submission.manifests = ((manifest, submission.indices),)
        parents[number] = ParentProgress(submission.indices, NONE, NONE, spec.array is not None)
        submissions.append(submission)
    data_sets.check_submit(world, submissions)
    for shape in dict.fromkeys(spec.shape(event.owner) for spec in event.specs):
        check_shape(world, shape)

    world.next_number += len(submissions)
    for submission in submissions:
        state = State.HELD if submission.spec.hold else State.WAITING
        submission.unplaced[state], submission.counts[state] = submission.indices, len(submission.indices)
        live = world.add_submission(submission)
        world.changes.accepted.append(submission)
        world.save_submission(live)
        world.log_unplaced(
            submission, submission.indices, state, HELD_REASON if submission.spec.hold else "submitted"
        )
        dependencies.resolve_parents(world, live, parents)
    world.needs_placement = True
    return [submission.number for submission in submissions]


def check_data_sets(world: World, owner: str, specs: Sequence[JobSpec]) -> None:
    """Refuse a dry run for the names of data sets, as its submit would be."""
    data_sets.check_submit(world, [_new_submission(world, owner, spec, at) for at, spec in enumerate(specs)])


def _new_submission(
    world: World, owner: str, spec: JobSpec, position: int, key: str | None = None
) -> Submission:
    first = world.next_number
    spec = _with_parent_ids(spec, first, position)
    return Submission(number=first + position, owner=owner, submitted_at=world.now, spec=spec, key=key)


def _check_room(world: World, event: SubmitAsked) -> None:
    new = sum(len(spec.array.indices) if spec.array else 1 for spec in event.specs)
    if event.max_waiting and world.at_gateway[event.owner] + new > event.max_waiting:
        raise InvalidError(
            f"you have {world.at_gateway[event.owner]} jobs waiting or held, and {new} more would pass the "
            f"limit of {event.max_waiting} (`max_waiting`); submit them when some have started"
        )


def check_shape(world: World, shape: Shape) -> None:
    """Raise if no site could ever run a job of this shape."""
    _check_cap(world, shape)
    shape_queue = world.shape_queues.get(shape)
    if not shape_queue or not offers.could_ever_run(world, shape_queue):
        trial(world, shape)


def _check_cap(world: World, shape: Shape) -> None:
    if priority.exceeds_cap(world, shape):
        cap = world.scheduling.for_user(shape.owner).max_cpus
        raise FitsNowhereError(
            f"the job needs {shape.resources.cpus} CPUs, and {shape.owner} may use {cap} at once; "
            "ask for less, or raise `max_cpus` under [scheduling]"
        )


def trial(world: World, shape: Shape) -> tuple[list[Offer], Match]:
    """Match a shape without placing anything, and raise if no site could ever run it."""
    needs = shape.needs
    sites = [site.settings for site in world.sites.values() if site.configured]
    if not (known := [site.title for site in sites if site.admits(shape.owner)]):
        raise FitsNowhereError(
            "you have no login at any site; see `broker sites` and `broker site add --help`"
        )
    for name in needs.sites:
        if name not in known:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(name, known, 1))
            raise NotFoundError(f"there is no site {name!r} (the config has {', '.join(known)}){hint}")
    check_site_values(needs, list(dict.fromkeys(site.title for site in sites)))
    for text in filter(None, (needs.requires, needs.rank)):
        parse_expression(text)
    ranked, match = offers.gather(world, ShapeQueue(shape, ready_count=1))
    if offers.fits_nowhere(match):
        asked = [verdict for verdict in match.verdicts if not needs.sites or verdict.site in needs.sites]
        reasons = "".join(f"\n  {offers.describe(verdict)}" for verdict in asked)
        fix = "Change what it asks for; `broker queues` and `broker machines` show what there is."
        raise FitsNowhereError(f"the job fits no site:{reasons}\n{fix}")
    return ranked, match


def _with_parent_ids(spec: JobSpec, first_number: int, position: int) -> JobSpec:
    def resolved(dependency: Dependency) -> Dependency:
        if dependency.sibling is None:
            return dependency
        if dependency.sibling >= position:
            raise InvalidError(
                f"job {position + 1} waits for job {dependency.sibling + 1}, which is not before it; "
                "list parents first, with no cycle"
            )
        return replace(dependency, job=str(first_number + dependency.sibling), sibling=None)

    return replace(spec, after=tuple(map(resolved, spec.after))) if spec.after else spec
