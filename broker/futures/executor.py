"""`Executor` submits calls as jobs, and gives a future for each."""

import atexit
import concurrent.futures
import hashlib
import os
import shutil
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from broker.client import Client
from broker.futures import packages, worker
from broker.futures.fingerprint import fingerprint
from broker.futures.follower import Follower, JobFuture
from broker.futures.modules import checked_names, with_modules
from broker.futures.options import describe
from broker.futures.outcomes import Outcome, read_outcome
from broker.futures.pickling import Call, PickledCalls, worker_archive, write_once
from broker.futures.remote import fetch_outcomes
from broker.futures.run_directory import (
    RunDirectory,
    private_directory,
    record_jobs,
    recorded_jobs,
    usable_jobs,
)
from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.placeholders import INDEX
from broker.model.spec import Array, Input, JobSpec, Output, Stream
from broker.model.validation import validate
from broker.model.views import JobView

_Result = TypeVar("_Result")
_WORKER = f"{worker.DIRECTORY}/worker.pyz"
_COMMAND = ("python3", _WORKER, packages.PYTHON)


class Executor(concurrent.futures.Executor):
    """Each `submit` is a job, and each `map` an array. `options` are those of `broker submit`.

    `max_workers` limits the jobs of one `map` that are at the sites at once. With `resume`, a program that
    was stopped finds its jobs again under that name. `modules` names modules that are imported dynamically.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        resume: str | None = None,
        modules: Iterable[str] = (),
        client: Client | None = None,
        **options: object,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self._client = client or Client()
        validate(spec := describe(_COMMAND, options))
        if spec.launch:
            raise InvalidError(
                "a call has one result, so it runs as one task; use cpus=, or no_launcher=True"
            )
        self._options, self._modules, self._max_workers = options, checked_names(modules), max_workers
        self._resumes = resume is not None
        self._run = RunDirectory(parent := private_directory(self._client.connection.paths), resume)
        self._environment = packages.with_packages(spec, parent).environment
        write_once(self._run.path / "worker.pyz", worker_archive())
        self._follower = Follower(self._client, self._fetch, self._on_end)
        self._lock = threading.RLock()
        self._is_shut_down = self._is_stopped = False
        self._seen: Counter[str] = Counter()
        self._directories: dict[str, Path] = {}  # Each unfinished job has the directory of its submit here.
        self._unfinished: Counter[Path] = Counter()
        self._process = os.getpid()
        atexit.register(self._at_exit)

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> JobFuture:
        return self._submit(fn, [[(args, kwargs)]], _only_result)[0]

    def map(
        self,
        fn: Callable[..., _Result],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[_Result]:
        """Submit one array, in which each job makes `chunksize` calls."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: list[Call] = [(args, {}) for args in zip(*iterables, strict=False)]
        chunks = [calls[at : at + chunksize] for at in range(0, len(calls), chunksize)]
        return self._in_order(self._submit(fn, chunks, lambda outcome: outcome)[::-1], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down = True
            self._is_stopped |= sys.exception() is not None  # A `finally` block must not discard the results.
        if cancel_futures:
            self._follower.cancel(running_too=False)
        if wait:
            try:
                self._follower.wait()
            except KeyboardInterrupt:
                self._stop()
                raise
        self._close_if_idle()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> Literal[False]:
        if kind and (self._resumes or issubclass(kind, KeyboardInterrupt)):
            self._stop()
        else:
            self.shutdown()
        return False

    def _at_exit(self) -> None:
        if os.getpid() == self._process:
            self.__exit__(getattr(sys, "last_type", None))

    def _stop(self) -> None:
        """Leave the jobs for the next run, or cancel them if there can be none."""
        with self._lock:
            self._is_shut_down = self._is_stopped = True
        if self._resumes:
            self._follower.detach()
        else:
            self._follower.cancel(running_too=True)
        self._follower.wait()
        self._close_if_idle()

    def _in_order(self, futures: list[JobFuture], deadline: float | None) -> Iterator[Any]:
        """Lists are consumed from their ends, so that no result is kept after it has been yielded."""
        try:
            while futures:
                results, error = futures[-1].result(deadline and deadline - time.monotonic())
                futures.pop()
                results.reverse()
                while results:
                    yield results.pop()
                if error is not None:
                    raise error
        finally:
            for future in () if self._resumes else futures:
                future.cancel()

    def _submit(
        self,
        function: Callable[..., Any],
        chunks: Sequence[Sequence[Call]],
        convert: Callable[[Outcome], Any],
    ) -> list[JobFuture]:
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not chunks:
                return []
            calls = PickledCalls(function, chunks, self._run.objects)
            spec = replace(describe(_COMMAND, self._options), environment=self._environment)
            spec = with_modules(spec, calls.imports | self._modules)
            # Equal calls are told apart by their order, so that a deliberate repeat runs again.
            kind = fingerprint((function, chunks), spec) if self._resumes else "calls"
            self._seen[kind] += 1
            (directory := self._run.path / f"{kind}-{self._seen[kind]}").mkdir(exist_ok=True)
            spec = replace(spec, name=spec.name or getattr(function, "__name__", type(function).__name__))
            jobs = self._jobs(spec, calls, directory, len(chunks))
            futures = [
                JobFuture(jobs[index], partial(_read, convert, directory / str(index), calls.classes))
                for index in range(len(chunks))
            ]
            self._directories |= dict.fromkeys(jobs.values(), directory)
            self._unfinished[directory] = len(jobs)
            self._follower.follow(futures)
            return futures

    def _with_files(self, spec: JobSpec, calls: list[Input], directory: Path) -> JobSpec:
        stem = f"{directory}/{INDEX}"
        if not spec.out_dir:
            stderr = None if spec.join_streams else spec.stderr or Stream(f"{stem}.err")
            spec = replace(spec, stdout=spec.stdout or Stream(f"{stem}.out"), stderr=stderr)
        return replace(
            spec,
            inputs=(*spec.inputs, *calls, Input(str(self._run.path / "worker.pyz"), _WORKER)),
            outputs=(*(spec.outputs or ()), Output(worker.RESULT, f"{stem}.result")),
        )

    def _jobs(self, spec: JobSpec, calls: PickledCalls, directory: Path, count: int) -> dict[int, str]:
        """Submit the jobs that no earlier run has finished or left under way, and return all ids."""
        jobs = recorded_jobs(directory)
        usable = usable_jobs(self._client, jobs)
        if missing := [index for index in range(count) if jobs.get(index) not in usable]:
            stale = {str(index) for index in jobs.keys() & missing}
            for file in directory.glob("*.*"):
                if file.name.partition(".")[0] in stale:
                    file.unlink()
            spec = self._with_files(spec, calls.write(directory, missing), directory)
            # If the program stops before it has recorded the ids, its next run repeats this key.
            key = hashlib.sha256(f"{self._run.token} {directory.name} {jobs}".encode()).hexdigest()
            array = Array(Indices.parse(",".join(map(str, missing))), self._max_workers, index_name=None)
            number = packages.submit(self._client, replace(spec, array=array), key)
            members = (
                (int(job.id.partition(".")[2]) for job in self._client.jobs(number)) if jobs else missing
            )
            jobs |= {index: f"{number}.{index}" for index in members}
            record_jobs(directory, jobs)
        return jobs

    def _fetch(self, ended: list[str]) -> None:
        if self._client.connection.gateway:
            fetch_outcomes(self._client.connection, {each: self._directories[each] for each in ended})

    def _on_end(self, job_id: str) -> None:
        with self._lock:
            self._unfinished[directory := self._directories.pop(job_id)] -= 1
            if not self._unfinished[directory]:
                del self._unfinished[directory]
                if not self._resumes:
                    shutil.rmtree(directory, ignore_errors=True)
            if not self._unfinished and not self._resumes:
                for each in self._run.objects.glob("*"):
                    each.unlink()
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        with self._lock:
            if self._is_shut_down and not self._unfinished:
                self._run.close(keep=self._resumes and self._is_stopped)
                atexit.unregister(self._at_exit)


def _read(convert: Callable[[Outcome], Any], stem: Path, classes: list[type], job: JobView) -> Any:
    return convert(read_outcome(job, stem, classes))


def _only_result(outcome: Outcome) -> Any:
    if outcome.error is not None:
        raise outcome.error
    return outcome.results[0]
