"""A search through the index finds exactly the jobs that a look at every job would."""

import asyncio
import random
from contextlib import closing
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from broker.daemon.api import job_search
from broker.daemon.api.job_search import JobSearch
from broker.daemon.views.jobs import JobViewer
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Attempt, Changes, Ending, Job, Submission
from broker.model.selection import Selection
from broker.model.spec import Array, JobSpec
from broker.model.states import Cause, State
from broker.store import commit, queries
from broker.store import selection as stored
from broker.store.store import Store

ADMIN = Caller("ops", 0, is_admin=True)
SITES = ("alpha", "beta")
LONG = "x" * 300
NAMES = (
    "",
    "train",
    "Train",
    "train-{index}",
    "{index}-a",
    "50%_a\\b",
    "a[1]",
    "é 🧪",
    LONG,
    "ftp://u:pw@h/x",
)
GLOBS = ("tr*", "*n", "train-[12]", "?-a", "*", "work", "5*\\b", "é*", "x*x", "*pw*", "ftp://*", "[!t]*", "'")
LABELS = ("7", "70", "{index}", "a=b", "*", LONG)
CHOICES = {
    "name": (*filter(None, NAMES), *GLOBS),
    "label": ("run", "lr", "run=2", *(f"{key}={value}" for key in ("run", "lr") for value in LABELS)),
    "state": (State.WAITING, State.RUNNING, State.DONE, State.FAILED, State.CANCELLED),
    "site": SITES,
    "cause": (Cause.MEMORY, Cause.EXITED, Cause.CANCELLED),
    "user": ("ada", "bob", "*"),
}
ENGINE = SimpleNamespace(
    site_settings=lambda: dict.fromkeys(SITES),
    reason_at_gateway=lambda *_: "",
    site_trouble=lambda _: None,
    spool_of=str,
)


def add_submission(connection, dice):
    array = Array(Indices.of(dice.sample(range(9), 5))) if dice.random() < 0.6 else None
    labels = {key: dice.choice(LABELS) for key in dice.sample(("run", "lr"), dice.randrange(3))}
    spec = JobSpec(command=("bin/work",), name=dice.choice(NAMES), labels=labels, array=array)
    number, owner = commit.next_number(connection), dice.choice(("ada", "bob"))
    submission, jobs = Submission(number=number, owner=owner, submitted_at=1, spec=spec), {}
    states = dice.sample(CHOICES["state"], 2)
    for index in submission.indices:
        state, job = dice.choice(states), submission.job_id(index)
        submission.counts[state] = submission.counts.get(state, 0) + 1
        if state in (State.WAITING, State.CANCELLED):
            submission.unplaced[state] = submission.unplaced.get(state, Indices()) | Indices.of([index])
            continue
        attempt = Attempt(site=dice.choice(SITES), queue="q", place=Place("t", 1), placed_at=1, started_at=2)
        cause = dice.choice(CHOICES["cause"][:2]) if state is State.FAILED else None
        jobs[job] = Job(id=job, state=state, cause=cause, attempts=[attempt])
    submission.endings[State.CANCELLED] = Ending(Cause.CANCELLED, "cancelled")
    submission.ended_at = 3 if all(state.is_final for state in submission.counts) else None
    commit.commit(connection, Changes(accepted=[submission], submissions={number: submission}, jobs=jobs))
    return JobId(number)


@pytest.fixture
def daemon(location, monkeypatch):
    for step in ("SUBMISSIONS_PER_STEP", "JOBS_PER_STEP", "NUMBERS_PER_STEP"):
        monkeypatch.setattr(job_search, step, 13)
    monkeypatch.setattr(job_search, "NAMES_PER_STEP", 3)
    dice, viewer = random.Random(1), JobViewer(ENGINE, "installation")
    with closing(Store(location)) as store:
        ids = asyncio.run(
            store.write(lambda connection: [add_submission(connection, dice) for _ in range(40)])
        )
        found = asyncio.run(store.read(queries.find, ids))
        yield SimpleNamespace(store=store, viewer=viewer, loop=SimpleNamespace(queries=ENGINE), found=found)


def search(daemon, selection, caller=ADMIN, *, fold=False, **paging):
    async def listed():
        parts = JobSearch(daemon, caller, selection, **paging).views(fold=fold)
        return [view async for part in parts for view in part]

    return asyncio.run(listed())


def is_selected(job, array, selection):
    def has_label(typed):
        key, has_value, value = typed.partition("=")
        return key in job.labels and (not has_value or job.labels[key] == value)

    passes = {
        "name": lambda each: each in (job.name, array.name) or fnmatchcase(job.name, each),
        "state": lambda each: each == job.state,
        "site": lambda each: each == job.site,
        "cause": lambda each: each == job.cause,
        "user": lambda each: each in ("*", job.owner),
    }
    return all(
        any(map(test, getattr(selection, field)))
        for field, test in passes.items()
        if getattr(selection, field)
    ) and all(any(map(has_label, choices)) for choices in selection.label_choices.values())


@pytest.mark.parametrize("few", [2, stored.FEW], ids=["walking the store", "fetching the hits"])
def test_a_search_finds_what_a_look_at_every_job_finds(daemon, few, monkeypatch):
    monkeypatch.setattr(stored, "FEW", few)
    dice = random.Random(few)
    jobs = [(job, daemon.viewer.one(each)) for each in daemon.found for job in daemon.viewer.each(each)]
    singles = [{field: (value,)} for field, values in CHOICES.items() for value in values]
    mixed = [
        {field: tuple(dice.sample(CHOICES[field], 2)) for field in dice.sample(list(CHOICES), 2)}
        for _ in range(25)
    ]
    sizes = set()
    for selection in (Selection(**fields) for fields in singles + mixed):
        expected = [job for job, array in jobs if is_selected(job, array, selection)]
        assert search(daemon, selection) == expected, selection
        sizes.add(len(expected))
    assert len(sizes) > 20


def test_pages_of_a_selection_have_only_submissions_that_match(daemon):
    selection = Selection(name=("train*",))
    every = search(daemon, selection, fold=True)
    newest = search(daemon, selection, fold=True, limit=2)
    assert newest == every[-2:]
    assert search(daemon, selection, fold=True, limit=2, before=int(newest[0].id)) == every[-4:-2]


def test_an_arrays_row_is_the_same_without_reading_all_its_jobs(daemon):
    assert search(daemon, Selection(), fold=True) == list(map(daemon.viewer.one, daemon.found))


def test_a_user_finds_only_their_own_jobs(daemon):
    ada, selection = Caller("ada", 1000), Selection(name=("*",))
    assert search(daemon, selection, ada) == search(daemon, replace(selection, user=("ada",))) != []
    for user in ("bob", "*"):
        with pytest.raises(ForbiddenError):
            search(daemon, replace(selection, user=(user,)), ada)
