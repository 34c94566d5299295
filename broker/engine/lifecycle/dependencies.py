"""Jobs that wait for other jobs. A parent always has the lower number, so there can be no cycle."""

from collections.abc import Iterator, Mapping

from broker.engine.state.shape_queue import LiveSubmission
from broker.engine.state.world import World
from broker.model.errors import InvalidError, NotFoundError
from broker.model.events import ParentProgress
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Ending
from broker.model.spec import Dependency, JobSpec
from broker.model.states import AT_GATEWAY, Cause, State


def parent_of(dependency: Dependency) -> JobId:
    return JobId.parse(dependency.job or "")


def check_parent(
    spec: JobSpec, dependency: Dependency, parent: JobId, standing: ParentProgress | None
) -> None:
    if not standing or (
        parent.member is not None and (not standing.is_array or parent.member not in standing.indices)
    ):
        raise NotFoundError(f"there is no job {parent} to wait for; `broker ps --all` lists the jobs")
    if dependency.by_index and spec.array:
        if not standing.is_array or parent.member is not None:
            raise InvalidError(
                f"job {parent} is not an array, so it cannot be followed index by index; use --after"
            )
        if extra := spec.array.indices - standing.indices:
            raise InvalidError(f"the array {parent} has no index {extra}; give both arrays the same indices")


def resolve_parents(world: World, live: LiveSubmission, parents: Mapping[int, ParentProgress]) -> None:
    """Work out which jobs a submission still waits for, and fail it if one of them has failed."""
    submission = live.submission
    submission.awaiting = []
    for dependency in submission.spec.after:
        parent = parent_of(dependency)
        standing = parents[parent.number]
        wanted = standing.indices if parent.member is None else Indices.of([parent.member])
        submission.awaiting.append(wanted - standing.done)
    for at, dependency in enumerate(submission.spec.after):
        standing = parents[parent_of(dependency).number]
        _note_parent_ends(world, live, at, standing.unsuccessful, is_array=standing.is_array, done=False)
    register_with_parents(world, live)


def register_with_parents(world: World, live: LiveSubmission) -> None:
    for number, positions in positions_by_parent(live.submission.spec).items():
        if parent := world.submissions.get(number):
            parent.children[live.submission.number] = positions


def positions_by_parent(spec: JobSpec) -> dict[int, list[int]]:
    positions: dict[int, list[int]] = {}
    for at, dependency in enumerate(spec.after):
        positions.setdefault(parent_of(dependency).number, []).append(at)
    return positions


def notify_children(world: World) -> Iterator[None]:
    """Tell children that their parents have ended. A failure is passed on to all descendants."""
    while world.recent_ends:
        parent, indices, state = world.recent_ends.pop()
        is_array = parent.submission.spec.array is not None
        for number, positions in sorted(parent.children.items()):
            if child := world.submissions.get(number):
                for at in positions:
                    _note_parent_ends(world, child, at, indices, is_array=is_array, done=state is State.DONE)
        yield


def _note_parent_ends(
    world: World, child: LiveSubmission, at: int, ended: Indices, *, is_array: bool, done: bool
) -> None:
    submission = child.submission
    dependency = submission.spec.after[at]
    if not (ended := ended & submission.awaiting[at]):
        return
    submission.awaiting[at] -= ended
    world.save_submission(child)
    world.needs_placement = True
    if done or dependency.any_end:
        return
    parent = parent_of(dependency).number
    which = "its counterpart in" if dependency.by_index else "a job of" if is_array else "job"
    ending = Ending(
        Cause.DEPENDENCY,
        f"{which} {parent} did not succeed; once that is mended, "
        f"`broker retry {parent} {submission.number}` runs both",
    )
    for state in sorted(AT_GATEWAY):
        failing = child.unplaced(state) & ended if dependency.by_index else child.unplaced(state)
        world.transition_unplaced(child, failing, state, State.FAILED, ending)


def awaited_by(live: LiveSubmission, index: int | None) -> list[str]:
    """Return the parents that this job, or any job of the submission, still waits for."""
    submission = live.submission
    return [
        dependency.job or ""
        for dependency, awaited in zip(submission.spec.after, submission.awaiting, strict=True)
        if awaited
        and (not dependency.by_index or (index in awaited if index is not None else not live.unblocked()))
    ]
