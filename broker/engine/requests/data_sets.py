"""Add and remove data sets, record their copies, and check the names that jobs give."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from broker.engine.lifecycle.dependencies import parent_of
from broker.engine.state.world import World
from broker.model.data_sets import check_name, data_inputs, data_outputs, names_published, names_read
from broker.model.errors import InvalidError, NotFoundError, WrongStateError
from broker.model.events import CopyChanged, DataSetAddAsked, DataSetAdded, DataSetRemovalAsked, EvictionAsked
from broker.model.ids import JobId
from broker.model.records import Copy, DataSet, Submission
from broker.model.states import CopyState

LARGEST_ARRAY = 20_000  # The engine holds each job's own names, although an array is otherwise only a range.


def on_add(world: World, event: DataSetAddAsked) -> DataSet:
    new = event.data_set
    check_name(new.name)
    old = world.data_sets.named.get((new.owner, new.name))
    if old and not old.is_incomplete and new.key and old.key == new.key:
        return old
    if old and old.is_incomplete and old.origin == new.origin:
        # The source may have changed since the last try, so what has arrived must be compared with it again.
        copies = {site: Copy(each.path, CopyState.PARTIAL) for site, each in _own_copies(old).items()}
        new = replace(old, key=new.key, copies=copies)
    else:
        _check_free(world, new.owner, new.name)
    world.save_data_set(new)
    return new


def on_added(world: World, event: DataSetAdded) -> None:
    record = _record(world, event.id)
    world.save_data_set(replace(record, size=event.size, files=event.files, is_incomplete=False))


def on_removal(world: World, event: DataSetRemovalAsked) -> DataSet:
    """Return the record as it was."""
    if not (record := world.data_sets.named.get((event.owner, event.name))):
        raise _not_found(event.name)
    if not record.is_incomplete and (job := world.reader_of(event.owner, event.name)):
        raise WrongStateError(f"job {job} needs the data set {event.name}; wait for it, or cancel it")
    world.save_data_set(replace(record, is_removed=True, copies=_own_copies(record)))
    return record


def on_copy_changed(world: World, event: CopyChanged) -> None:
    record = _record(world, event.id)
    copies = {site: copy for site, copy in (record.copies | {event.site: event.copy}).items() if copy}
    world.save_data_set(replace(record, copies=copies))


def on_eviction(world: World, event: EvictionAsked) -> bool:
    record = _record(world, event.id)
    copy = _own_copies(record).get(event.site)
    if not copy or event.spared == event.site or not record.is_whole_at(event.spared):
        return False
    if record.is_incomplete or world.reader_of(record.owner, record.name):
        return False
    on_copy_changed(world, CopyChanged(event.id, event.site, Copy(copy.path, CopyState.PARTIAL)))
    return True


def _record(world: World, id: str) -> DataSet:
    if id not in world.data_sets.records:
        raise NotFoundError("the data set has been removed meanwhile")
    return world.data_sets.records[id]


def _own_copies(record: DataSet) -> dict[str, Copy]:
    return {site: copy for site, copy in record.copies.items() if not copy.is_adopted}


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(f"you have no data set {name!r}; `broker data ls` lists them")


def _check_free(world: World, owner: str, name: str) -> None:
    if record := world.data_sets.named.get((owner, name)):
        state = (
            f"is being added from {record.origin}" if record.is_incomplete else "exists, and never changes"
        )
        raise WrongStateError(f"the data set {name} {state}; choose another name, or `broker data rm {name}`")
    if job := world.publisher_of(owner, name):
        raise WrongStateError(f"job {job} will publish the data set {name}; choose another name")


def check_submit(world: World, submissions: Sequence[Submission]) -> None:
    """Refuse jobs that would publish a name that is taken, or read a data set that will not be there."""
    promised: dict[tuple[str, str], JobId] = {}
    siblings = {each.number: each for each in submissions}
    for submission in submissions:
        _check_array(submission)
        ancestors: set[int] | None = None
        for name, _ in names_read(submission.spec, submission.number):
            check_name(name)
            key = submission.owner, name
            if not (publisher := promised.get(key) or world.publisher_of(*key)):
                _check_complete(world, submission, name)
                continue
            ancestors = ancestors or _ancestors(world, submission, siblings)
            if publisher.number not in ancestors:
                raise InvalidError(
                    f"the data set {name} exists only once job {publisher} is done; "
                    f"add --after {publisher.number}"
                )
        _promise(world, submission.owner, names_published(submission.spec, submission.number), promised)


def check_retry(world: World, retried: Iterable[tuple[Submission, set[int]]]) -> None:
    """The names that these members had promised may have been given away since they failed."""
    promised: dict[tuple[str, str], JobId] = {}
    for submission, members in retried:
        names = names_published(submission.spec, submission.number)
        _promise(
            world, submission.owner, (each for each in names if (each[1].member or 0) in members), promised
        )


def _promise(
    world: World, owner: str, names: Iterable[tuple[str, JobId]], promised: dict[tuple[str, str], JobId]
) -> None:
    for name, job in names:
        check_name(name)
        _check_free(world, owner, name)
        if (owner, name) in promised:
            raise InvalidError(f"the data set {name} would be published twice; give each its own name")
        promised[owner, name] = job


def _check_array(submission: Submission) -> None:
    if not (array := submission.spec.array):
        return
    targets = [each.target or "" for each in data_outputs(submission.spec)]
    for target in targets:
        if "{" not in target:
            placeholder = (*array.columns, array.index_name or "broker.index")[0]
            raise InvalidError(
                f"every job of the array would publish {target}; "
                f"put a placeholder into the name, as in {target}-{{{placeholder}}}"
            )
    varies = targets or any("{" in (each.source or "") for each in data_inputs(submission.spec))
    if varies and len(array.indices) > LARGEST_ARRAY:
        raise InvalidError(f"an array with a data set for each job has at most {LARGEST_ARRAY:,}; split it")


def _check_complete(world: World, reader: Submission, name: str) -> None:
    if not (record := world.data_sets.named.get((reader.owner, name))):
        if reader.spec.after:
            raise NotFoundError(
                f"{_not_found(name)}. If the job that should publish it has failed, `broker retry` it first"
            )
        raise _not_found(name)
    if record.is_incomplete:
        raise WrongStateError(
            f"the data set {name} is incomplete; wait for its `broker data add`, or repeat that command"
        )


def _ancestors(world: World, submission: Submission, siblings: dict[int, Submission]) -> set[int]:
    """Return the submissions that this one waits for, directly or through others that are unfinished."""
    found: set[int] = set()
    pending = [submission]
    while pending:
        for number in {parent_of(each).number for each in pending.pop().spec.after} - found:
            found.add(number)
            live = world.submissions.get(number)
            pending += filter(None, [live.submission if live else siblings.get(number)])
    return found
