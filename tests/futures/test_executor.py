"""The executor against a real daemon, with a site on this machine."""

import asyncio
import os
import threading
import time
from concurrent.futures import wait
from datetime import datetime
from pathlib import Path

import pytest

from broker.futures import Executor, JobError, MemoryLimitError, RemoteError, TimeLimitError
from broker.futures.outcomes import read_outcome
from broker.model.errors import InvalidError
from broker.model.states import Cause, Control, State
from broker.model.views import JobView
from tests.cli.driver import until
from tests.futures.programs import run, write


@pytest.fixture
def pool(broker):
    with Executor(software="python") as pool:
        yield pool


def runs(broker):
    return [*(broker.home / "futures").glob("r*-*")]


def test_closures_run_as_one_array_and_leave_nothing_behind(broker, capsys):
    offset = 10
    with Executor(software="python", env={"WORD": "a 'b' $c {index}"}) as pool:
        ids = list(pool.map(lambda _: os.environ["BROKER_ARRAY_ID"], range(3)))
        assert list(pool.map(lambda x, y: x * y + offset, range(5), range(9), chunksize=2)) == [
            10,
            11,
            14,
            19,
            26,
        ]
        assert pool.submit(lambda: print(os.environ["WORD"])).result() is None
        assert (broker.home / "futures").stat().st_mode & 0o777 == 0o700
    assert len(set(ids)) == 1
    assert capsys.readouterr().out == "a 'b' $c {index}\n"
    assert not runs(broker)
    assert not os.listdir()


def test_files_go_out_and_come_back(broker):
    def shout():
        Path("out/deep").mkdir(parents=True)
        Path("out/deep/b.txt").write_text(Path("a.txt").read_text().upper())

    Path("a.txt").write_text("hello")
    with Executor(software="python", in_=Path("a.txt")) as pool:
        pool.submit(shout).result()
    assert broker.read("out/deep/b.txt") == "HELLO"
    assert sorted(os.listdir()) == ["a.txt", "out"]


def test_calls_that_write_the_same_file_keep_their_results(pool):
    assert list(pool.map(lambda text: Path("same").write_text(text), ["a", "bb"])) == [1, 2]
    assert sorted(each.read_text() for each in Path().iterdir()) == ["a", "bb"]


def test_an_exception_is_raised_as_itself(pool):
    class OddError(Exception):
        def __init__(self, one, two):
            super().__init__(one + two)
            self.two = two

    def odd():
        raise OddError(1, 2)

    def locked():
        raise ValueError(threading.Lock())

    futures = [pool.submit(each) for each in (odd, locked, threading.Lock, lambda: os._exit(3))]
    own, unpicklable, result, dead = (each.exception() for each in futures)
    assert (type(own), own.args, own.two) == (OddError, (3,), 2)
    assert "in odd" in str(own.__cause__)
    assert isinstance(unpicklable, RemoteError)
    assert "ValueError" in str(unpicklable)
    assert "cannot pickle" in str(result)
    assert isinstance(dead, JobError)
    assert dead.job.exit_code == 3


def test_a_chunk_gives_the_results_before_its_exception(pool):
    results = pool.map(divmod, [4, 4, 4], [2, 0, 1], chunksize=3)
    assert next(results) == (2, 0)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_time_limit_is_named(broker):
    with Executor(software="python", time="1s") as pool, pytest.raises(TimeLimitError, match="raise time="):
        pool.submit(time.sleep, 60).result()


def test_a_memory_limit_is_named(tmp_path):
    job = JobView(
        id="4.0", name="fit", owner="ada", state=State.FAILED, cause=Cause.MEMORY, submitted_at=datetime.now()
    )
    error = read_outcome(job, tmp_path / "0", []).error
    assert isinstance(error, MemoryLimitError)
    assert "job 4.0 was killed at its memory limit" in str(error)


@pytest.mark.slow
def test_a_call_that_is_retried_gives_its_last_outcome(broker):
    def second_time(mark):
        os.mkdir(mark) if not os.path.exists(mark) else os.rmdir(mark)
        assert not os.path.exists(mark)
        return "mended"

    with Executor(software="python", retries=1) as pool:
        assert pool.submit(second_time, os.path.abspath("mark")).result() == "mended"


def test_cancelling_works_in_both_directions_with_one_thread(broker):
    with Executor(software="python", hold=True) as pool:
        ours, theirs, last = (pool.submit(abs, -1) for _ in range(3))
        assert [each.name for each in threading.enumerate()].count("broker-futures") == 1
        assert ours.cancel()
        broker.client.control(Control.CANCEL, theirs.job_id)
        assert wait([ours, theirs], 30).done == {ours, theirs}
        assert theirs.cancelled()
        pool.shutdown(cancel_futures=True)
    assert [broker.client.job(each.job_id).state for each in (ours, last)] == ["cancelled"] * 2
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_an_interrupt_cancels_running_jobs(broker):
    with pytest.raises(KeyboardInterrupt), Executor(software="python") as pool:
        until((future := pool.submit(time.sleep, 600)).running)
        raise KeyboardInterrupt
    assert broker.client.job(future.job_id).state == "cancelled"
    assert not runs(broker)


def test_a_daemon_restart_changes_nothing(broker):
    async def awaited():
        return await asyncio.wrap_future(future)

    def after(gate):
        while not os.path.exists(gate):
            time.sleep(0.02)
        return 7

    with Executor(software="python") as pool:
        until((future := pool.submit(after, os.path.abspath("gate"))).running)
        broker.kill()
        Path("gate").touch()
        assert asyncio.run(awaited()) == 7
    assert len(broker.client.job(future.job_id).attempts) == 1


def test_a_large_argument_is_stored_once(broker):
    table, blob = list(range(50_000)), os.urandom(200_000)
    with Executor(software="python", hold=True) as pool:
        results = pool.map(
            lambda t, pair: t[pair[1]] + len(pair[0]), [table] * 3, [(blob, n) for n in range(3)]
        )
        single = pool.submit(lambda data: data, blob)
        [directory] = runs(broker)
        stored = sum(
            each.lstat().st_size for each in directory.rglob("*") if each.suffix != ".pyz" and each.is_file()
        )
        broker.client.control(Control.RELEASE, *(job.id for job in broker.client.jobs(fold=True)))
        assert list(results) == [200_000, 200_001, 200_002]
        assert single.result() == blob
    assert stored < 400_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memm": "1G"}, "did you mean mem="),
        ({"mem": "lots"}, "--mem"),
        ({"array": "1-3"}, "array already"),
        ({"pack": "no"}, "True or False"),
        ({"tasks": 2}, "one task"),
        ({"resume": "../up"}, "takes a name"),
        ({"modules": ["no_such_module"]}, "cannot be imported"),
    ],
)
def test_bad_options_are_refused_at_once(broker, options, message):
    with pytest.raises(InvalidError, match=message):
        Executor(**options)
    assert not runs(broker)


STOPPED = """
    import os, sys, uuid
    from dataclasses import dataclass
    from broker.futures import Executor

    @dataclass
    class Draw:
        value: str

    def draw(x, tags):
        import helper
        return Draw(f"{helper.WORD}-{x}-{uuid.uuid4().hex}")

    with Executor(software="python", resume="draws") as pool:
        futures = [pool.submit(draw, x, {"a", "b", "c", "d"}) for x in (1, 1, int(sys.argv[1]))]
        assert all(isinstance(each.result(), Draw) for each in futures)
        print(*(each.result().value for each in futures), flush=True)
        if sys.argv[2] == "stop":
            os._exit(0)
"""


def test_a_stopped_program_picks_up_only_what_is_unchanged(broker):
    write(broker, {"main.py": STOPPED, "helper.py": "from inner import WORD", "inner.py": "WORD = 'old'"})
    first = run(broker, "main.py", "2", "stop").stdout.split()
    assert len(set(first)) == 3

    write(broker, {"main.py": f"\n    # This line moves the function.{STOPPED}"})
    second = run(broker, "main.py", "3", "stop").stdout.split()
    assert second[:2] == first[:2]
    assert second[2].startswith("old-3")

    write(broker, {"main.py": STOPPED.replace("-{x}-", "+{x}+")})
    assert run(broker, "main.py", "3", "stop").stdout.count("old+") == 3

    write(broker, {"main.py": STOPPED, "inner.py": "WORD = 'new'"})
    assert run(broker, "main.py", "3", "end").stdout.count("new-") == 3
    assert not runs(broker)


def test_only_failed_calls_run_again(broker):
    def attempt(number, gate):
        assert number == 0 or os.path.exists(gate)
        return os.environ["BROKER_JOB_ID"]

    gates = [os.path.abspath("gate")] * 2
    with pytest.raises(AssertionError), Executor(software="python", resume="mend") as pool:
        with pytest.raises(InvalidError, match="another executor"):
            Executor(software="python", resume="mend")
        first = next(results := pool.map(attempt, range(2), gates))
        next(results)
    Path("gate").touch()
    with Executor(software="python", resume="mend", mem="1G") as pool:
        kept, again = pool.map(attempt, range(2), gates)
    assert kept == first
    assert again == f"{int(first.partition('.')[0]) + 1}.1"


@pytest.mark.slow
def test_an_interrupted_program_finds_its_running_jobs(broker):
    program = """
        import os, signal, sys, time
        from broker.futures import Executor

        def after(gate):
            while not os.path.exists(gate):
                time.sleep(0.02)
            return os.environ["BROKER_JOB_ID"]

        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = Executor(software="python", resume="interrupted")
        results = pool.map(after, [os.path.abspath("gate")] * 2)
        if sys.argv[1:]:
            signal.raise_signal(signal.SIGINT)
        open("gate", "w").close()
        print(*results)
    """
    write(broker, {"main.py": program})
    run(broker, "main.py", "interrupt", status=-2)
    left = [job.id for job in broker.client.jobs()]
    assert run(broker, "main.py").stdout.split() == left
    assert not runs(broker)
