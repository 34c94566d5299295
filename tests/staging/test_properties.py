"""Random trees, jobs and edits at home, through the real staging code and the real site scripts.

Whatever happens, a job sees the tree as it was submitted, no contents that were at home vanish, and every
result can be had. Each text that is written is unique, so a file's contents tell where they came from.
"""

import itertools
import os
import random
import re
import shutil
import time
from contextlib import contextmanager, suppress
from shlex import quote

import pytest
from msgspec.structs import replace

from broker.engine.lifecycle import checkpoints
from broker.model.actions import Outcome
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Attempt, Job
from broker.model.spec import Array, Dependency, Input, JobSpec, Output
from broker.model.states import State
from broker.staging.results import deliver
from broker.staging.store.database import Database
from tests.staging.rig import rig_in

NAMES = ["a.txt", "b.txt", "c", "d/a.txt", "d/b.txt", "d/e/f", "g/a.txt", "it's $(odd) *", "new\nline"]
SIZES = [20, 20, 20, 40_000, 200_000]  # sent with each job, sent in a pack, and compared at the site
TAG = re.compile(r"\.before-[\d.-]+|\.\d+(\.\d+)?(-\d+)?(?=\.txt$|/|$)")


class Crash(BaseException):
    pass


def tree(directory):
    """The files under a directory, without those of broker's own."""
    found = {}
    for parent, _, names in os.walk(directory):
        for path in (os.path.join(parent, name) for name in names):
            name = os.path.relpath(path, directory)
            if not name.startswith(("broker-", ".broker-part")) and "/.broker-part" not in name:
                found[name] = describe(path)
    return found


def describe(path):
    if os.path.islink(path):
        return "link", os.readlink(path)
    with open(path) as file:
        return file.read(), os.stat(path).st_mode & 0o777, os.stat(path).st_mtime_ns


def texts(files):
    return {each[0] for each in files.values()} - {"link"}


class Story:
    def __init__(self, rig, seed, crash_at):
        self.rig, self.home, self.chance, self.crash_at = rig, rig.home, random.Random(seed), crash_at
        self.size, self.has_crashed = self.chance.choice(SIZES), False
        self._words, self._runs = (f"{number:06}" for number in itertools.count()), itertools.count()
        for name in self.chance.sample(NAMES, 6):
            self.write(name)
        if self.chance.random() < 0.5:
            (self.home / "link").symlink_to(self.chance.choice(["a.txt", "nothing"]))

    def write(self, name):
        """Files have equal sizes and few distinct times, so that only their contents tell them apart."""
        with suppress(OSError):  # a job may have put something else in the way
            (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(next(self._words).ljust(self.size))
            path.chmod(self.chance.choice([0o644, 0o640, 0o755, 0o664]))
            os.utime(path, ns=(0, self.chance.choice([10**18, 10**18 + 5, 10**18 + 10**9])))

    def edit_at_home(self):
        for _ in range(self.chance.randrange(3)):
            name, other = self.chance.sample(NAMES, 2)
            with suppress(OSError):
                match self.chance.choice(["write", "write", "remove", "rename", "swap directory", "file"]):
                    case "write":
                        self.write(name)
                    case "remove":
                        (self.home / name).unlink()
                    case "rename":
                        (self.home / name).rename(self.home / other)
                    case "swap directory":
                        (self.home / "d").rename(self.home / f"old-{next(self._words)}")
                        self.write("d/a.txt")
                    case "file":
                        shutil.rmtree(self.home / "g")
                        self.write("g")

    def deeds(self):
        """What a job does to its directory."""
        lines = []
        for _ in range(self.chance.randrange(1, 5)):
            one, other = (quote(f"./{name}") for name in self.chance.sample(NAMES, 2))
            text = f"{next(self._words)}-$BROKER_JOB_ID-$RUN"
            write = f"mkdir -p d/e g; printf %-{self.size}s {text} >{one}"
            lines.append(
                self.chance.choice(
                    [
                        write,
                        write,
                        f"touch -r {one} ../time; {write}; touch -r ../time {one}",
                        f"{write}; touch -d '{self.chance.choice('+-')}1 hour' {one}",
                        f"rm -f {one}",
                        f"mv {one} {other}",
                        f"cp -p {one} {other}",
                        f"ln -f {one} {other}",
                        f"ln -sf a.txt {self.chance.choice(['link', 'c'])}",
                        f"touch -c {one}",
                        "mv d t; mv g d; mv t g",
                    ]
                )
            )
        return "; ".join(lines)

    def spec(self, deeds=None, fails=None, **fields):
        """The job copies its directory out before and after its deeds."""
        fails = self.chance.random() < 0.3 if fails is None else fails
        record = quote(str(self.rig.root / "record"))
        script = f"RUN=$(cat {record}/run); cp -pRP . {record}/seen; {deeds or self.deeds()}"
        script += f"; cp -pRP . {record}/left"
        return JobSpec(
            ("sh", "-c", f"{script}; exit {int(fails)}"), str(self.home), inputs=(Input("."),), **fields
        )

    async def run(self, spec, job, manifest, expected):
        """Returns the request for its results, and the files that it created or changed."""
        shutil.rmtree(record := self.rig.root / "record", ignore_errors=True)
        record.mkdir()
        (record / "run").write_text(str(next(self._runs)))
        request = await self.rig.run(await self.rig.send(spec, job, manifest))
        seen, left = tree(record / "seen"), tree(record / "left")
        if expected is not None:
            assert seen == expected, "the job did not see the tree as it was submitted"
        self.seen = seen
        written = {name: each for name, each in left.items() if name not in seen or seen[name][0] != each[0]}
        return request, {name: each for name, each in written.items() if each[0] != "link"}

    async def collect(self, *requests, may_vanish=()):
        before = tree(self.home)
        if self.crash_at is not None:
            with suppress(Crash), crashing(self.crash_at) as crashed:
                await self.rig.collect(*requests)
            self.has_crashed |= bool(crashed)
            self.rig.restart()
            assert texts(before) - set(may_vanish) <= texts(tree(self.home)), "a crash lost a file"
        await self.rig.collect(*requests)
        after = tree(self.home)
        assert texts(before) - set(may_vanish) <= texts(after), "contents that were at home have vanished"
        if all(each.outcome is Outcome.FAILED for each in requests):
            assert {name: after.get(name) for name in before} == before, "a failed job changed a file"
        return before, after

    def check_results(self, written):
        """Each is under its own name, or that with a job's id."""
        at_home = {(TAG.sub("", name), each[0]) for name, each in tree(self.home).items()}
        assert {(name, each[0]) for name, each in written.items()} <= at_home, "a result cannot be had"

    def inputs(self):
        """The tree that a submit of the directory sends, which is without the renamed copies."""
        return {name: each for name, each in tree(self.home).items() if not TAG.search(name)}


@contextmanager
def crashing(step):
    """The process dies at this step of a delivery: from then on nothing is written, or tidied up."""
    steps, crashed = itertools.count(), []

    def mortal(function):
        def call(*arguments, **options):
            if crashed or next(steps) == step:
                crashed.append(True)
                raise Crash
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "symlink", "unlink", "mkdir", "chmod"):
            patch.setattr(os, name, mortal(getattr(os, name)))
        for owner, name in ((shutil, "rmtree"), (deliver, "sync_all"), (Database, "execute_many")):
            patch.setattr(owner, name, mortal(getattr(owner, name)))
        yield crashed


async def one_job(story):
    outputs = story.chance.choice(
        [None, None, (Output("a.txt"), Output("d"), Output("never", optional=True))]
    )
    spec, submitted = story.spec(outputs=outputs), story.inputs()
    manifest = story.rig.submit(spec)
    story.edit_at_home()
    request, written = await story.run(spec, JobId(1), manifest, submitted)
    story.edit_at_home()
    before, after = await story.collect(request)
    for name, each in before.items():
        if each[0] not in ("link", submitted.get(name, each)[0]):
            assert after[name][0] == each[0], "the user's edit was moved aside"
    assert texts(after) <= texts(before) | texts(written), "an input came home"
    if outputs:
        await story.rig.fetch_all(request)
    story.check_results(written)


async def chain(story):
    """Each job waits for the one before, and all add to one file."""
    (story.home / "log").write_text("start")
    specs = [
        story.spec(
            f"printf ' {number}' >>log; {story.deeds()}", after=(Dependency(str(number - 1)),) * (number > 1)
        )
        for number in (1, 2, 3)
    ]
    expected, manifests = story.inputs(), list(map(story.rig.submit, specs))
    for number, (spec, manifest) in enumerate(zip(specs, manifests, strict=True), 1):
        story.rig.ancestors[number] = range(1, number)
        request, written = await story.run(spec, JobId(number), manifest, None)
        files = {name: each[0] for name, each in expected.items() if each[0] != "link"}
        seen = {name: each[0] for name, each in story.seen.items()}
        assert all(seen[name] in (text, "link") for name, text in files.items()), (
            "an ancestor's file is missing"
        )
        assert seen["log"] == " ".join(["start", *map(str, range(1, number))])
        if number == 1 and story.chance.random() < 0.3:  # the ancestors' versions then come home renamed
            (story.home / "log").write_text("the user's")
        await story.collect(request)
        story.check_results(written)
        expected |= written


async def array(story):
    """All its jobs write the same names."""
    both = "echo first-$BROKER_JOB_ID >one.txt; mkdir -p g; echo second-$BROKER_JOB_ID >g/two.txt"
    spec = story.spec(f"{story.deeds()}; {both}", array=Array(Indices.span(1, 3)))
    submitted, manifest, waiting, results = story.inputs(), story.rig.submit(spec), [], []
    for index in (1, 2, 3):
        request, written = await story.run(spec, JobId(1, index), manifest, submitted)
        waiting.append(request)
        results.append(written)
        if index == 3 or story.chance.random() < 0.5:
            await story.collect(*waiting)
            waiting.clear()
    for written in results:
        story.check_results(written)
    first, second = ((story.home / name).read_text() for name in ("one.txt", "g/two.txt"))
    assert first.split("-")[1] == second.split("-")[1], "two jobs' results are mixed"


async def legs(story):
    counts = "echo leg >>state; cp state progress.txt"
    spec = story.spec(f"{story.deeds()}; {counts}", fails=False, continue_until="end", checkpoint=("state",))
    submitted, manifest = story.inputs(), story.rig.submit(spec)
    job, of_legs = Job(id=JobId(1), state=State.RUNNING), set()
    for leg in (1, 2, 3):
        job.attempts.append(Attempt(site="here", queue="default", place=Place("b", leg), placed_at=0))
        request, written = await story.run(checkpoints.with_checkpoint(spec, job), job.id, manifest, None)
        assert story.seen.pop("state", ("",))[0] == "leg\n" * job.legs
        assert story.seen == submitted
        if leg < 3:
            carried, as_leg = checkpoints.carried(request.spec, job), checkpoints.as_leg(request.spec, job)
            request = replace(request, spec=as_leg, carried=carried, outcome=Outcome.CONTINUED)
            del written["state"]
        await story.collect(request, may_vanish=of_legs - texts(submitted))
        story.check_results(written)
        of_legs |= texts(written)
        job.legs += 1
    assert [name for name in tree(story.home) if name.startswith("progress")] == ["progress.txt"]


async def retries(story):
    spec, job = story.spec(f"{story.deeds()}; echo $RUN >attempt", fails=True), JobId(1)
    submitted, manifest = story.inputs(), story.rig.submit(spec)
    request, written = await story.run(spec, job, manifest, submitted)
    before, _ = await story.collect(request)
    same, resume = story.chance.choice([(True, False), (False, False), (False, True)])
    if not same:
        story.write("mended")
        submitted = before | {"mended": describe(story.home / "mended")}
    manifest = story.rig.retry(spec, job, manifest, same, resume)
    succeeding = replace(spec, command=(*spec.command[:2], spec.command[2].replace("exit 1", "exit 0")))
    request, again = await story.run(succeeding, job, manifest, None if resume else submitted)
    if resume:
        seen = {name: each[0] for name, each in story.seen.items()}
        assert {name: seen[name] for name in written} == {name: each[0] for name, each in written.items()}
    await story.collect(request)
    story.check_results(again)
    assert (story.home / "attempt").read_text() == "1\n"


STORIES = [one_job, chain, array, legs, retries]


async def play(root, story, seed, crash_at=None, site_ahead_s=0):
    """Returns whether the crash came about."""
    root.mkdir()
    real = time.time, time.time_ns
    with pytest.MonkeyPatch.context() as patch:
        # Files get their times from the kernel, so it is the gateway's clock that is put wrong.
        patch.setattr(time, "time", lambda: real[0]() - site_ahead_s)
        patch.setattr(time, "time_ns", lambda: real[1]() - site_ahead_s * 10**9)
        async with rig_in(root) as rig:
            rig.clock_offset_s = site_ahead_s
            await story(told := Story(rig, seed, crash_at))
            await rig.staging.forget(await rig.spool.tokens(), (), lambda _: "me")
            assert not list(rig.home.rglob(".broker-part*"))
    shutil.rmtree(root)
    return told.has_crashed


@pytest.mark.parametrize("first", [0, *(pytest.param(at, marks=pytest.mark.slow) for at in range(4, 120, 4))])
@pytest.mark.parametrize("story", STORIES)
async def test_no_random_history_loses_a_file_whatever_the_clocks(tmp_path, story, first):
    for seed in range(first, first + 4):
        print("seed", seed)
        crash_at = random.Random(seed).randrange(20) if seed % 2 else None
        await play(tmp_path / str(seed), story, seed, crash_at, site_ahead_s=(0, 3600, -3600)[seed % 3])


@pytest.mark.parametrize(
    "story", [one_job, *(pytest.param(each, marks=pytest.mark.slow) for each in STORIES[1:])]
)
async def test_a_crash_at_any_step_of_delivery_loses_no_file(tmp_path, story):
    for step in itertools.count():
        print("step", step)
        if not await play(tmp_path / str(step), story, seed=0, crash_at=step):
            break
    assert step > 5, "the crashes must have come about"
