"""One chaos run: submit jobs, inject faults and act as a user would, and then gather the evidence."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from broker.client.wire import Request
from broker.model.errors import BrokerError, NotFoundError, UnavailableError, WrongStateError
from broker.model.states import State
from tests.faults.chaos.audit import Evidence, Fault, killed_by_slurm
from tests.faults.chaos.faults import KINDS, Effect, resume_drained_nodes
from tests.faults.chaos.workload import REFERENCE, plan
from tests.lab.lab import LAB_DIR

TURN_S = 0.5
MOST_LIVE = 400
SPARE_FAULTS = 1.1  # The run plans extra faults, because the last ones find little to hit.
STALL_S = 240  # If no job ends for this long, the rest count as lost.
TIDYING_S = 120


@dataclass
class Campaign:
    arena: object
    jobs: int
    faults: int
    seed: int
    struck: list = field(default_factory=list)
    failures: dict = field(default_factory=dict)  # by job and number of attempts
    resumes: int = 0
    submitted: int = 0
    live: int = 0

    def run(self):
        began = time.monotonic()
        self._batches = plan(self.jobs, list(self.arena.sites), random.Random(self.seed))
        self._unsent, self._under_way, self._deck = self._batches[::-1], {}, []
        self._rng = random.Random(self.seed)
        self.arena.client.connection.await_restart()
        self.arena.client.add_data_set(REFERENCE, self.arena.reference)
        with ThreadPoolExecutor(32) as self._threads:
            self._take_turns()
        self._note_ended_faults()
        self._remove_data_sets()
        left = _once_gone(self.arena.leftovers, TIDYING_S)
        views = [
            view
            for batch in self.arena.client.jobs(all=True, fold=True)
            for view in self.arena.client.jobs(batch.id)
        ]
        self.arena.daemon.stop()
        return Evidence(
            batches=self._batches,
            views=views,
            ledger=self.arena.read_ledgers(),
            pilots=self.arena.pilots(),
            self_killed=killed_by_slurm(LAB_DIR),
            inputs=self.arena.inputs,
            results=self.arena.results.path,
            faults=self.struck,
            failures=list(self.failures.values()),
            left=left + _once_gone(self.arena.stray_processes, TIDYING_S / 2),
            log=self.arena.broker.log,
            exits=self.arena.daemon.exits,
            resumes=self.resumes,
            seconds=time.monotonic() - began,
        )

    def _remove_data_sets(self):
        self.arena.client.connection.await_restart()
        for each in self.arena.client.data_sets():
            with suppress(WrongStateError):  # An unfinished job needs it, which the audit reports.
                self.arena.client.remove_data_set(each.name)

    @property
    def _done(self):
        return self.submitted - self.live

    @property
    def _hits(self):
        return sum(fault.hit for fault in self.struck)

    def _take_turns(self):
        most_done, progress_at, told_at = 0, time.monotonic(), time.monotonic()
        while self._done < self.jobs and time.monotonic() < progress_at + STALL_S:
            time.sleep(TURN_S)
            self._note_ended_faults()
            if not self.arena.client.connection.is_up():
                continue
            with suppress(UnavailableError, OSError):  # The daemon was killed, or a disk is full.
                self._look_after_jobs()
                self._submit()
            self._strike()
            if self._done > most_done:
                most_done, progress_at = self._done, time.monotonic()
            if time.monotonic() > told_at + 30:
                told_at = time.monotonic()
                for site in self.arena.sites.values():
                    self._threads.submit(resume_drained_nodes, site)
                print(f"{self._done} jobs done, {self.live} under way, {self._hits} faults")

    def _look_after_jobs(self):
        """Follow the daemon's advice: retry what failed, and resume a site that it avoids."""
        client = self.arena.client
        unfinished = sum(
            count
            for view in client.jobs(fold=True)
            for state, count in (view.counts or {view.state: 1}).items()
            if not state.is_final
        )
        failed = client.jobs(state=State.FAILED) + client.jobs(state=State.CANCELLED)
        self.live = unfinished + len(failed)
        self.failures |= {(view.id, len(view.attempts)): view for view in failed}
        if failed:
            with suppress(WrongStateError):
                client.retry(*(view.id for view in failed), same=True)
        for site in client.sites():
            if site.state == "avoided":
                client.connection.fetch(Request("POST", "sites", site.name, "resume"))
                self.resumes += 1

    def _submit(self):
        """Jobs wait for the faults to keep up, as long as those have something to hit."""
        arena, most = self.arena, min(MOST_LIVE, self.jobs / 4)
        share = self._hits / (self.faults * SPARE_FAULTS) if self.faults else 1
        while self._unsent and self.live < (most if self.submitted < share * self.jobs + most else most / 20):
            batch = self._unsent[-1]
            (arena.results.path / batch.name).mkdir(exist_ok=True)
            for path, content in batch.own_files(arena.inputs, arena.results.path).items():
                if not path.exists() or path.read_bytes() != content:  # A repeated submit finds it there.
                    path.write_bytes(content)
            spec = batch.spec(arena.inputs, arena.results.path, arena.ledger)
            try:
                batch.id = arena.client.submit(spec, key=batch.name)
            except NotFoundError:
                if batch.kind != "consuming":
                    raise
                return  # The publisher has just failed, and the next turn retries it.
            arena.batches.append(self._unsent.pop())
            self.submitted += batch.size
            self.live += batch.size

    def _strike(self):
        """Faults wait for the jobs too, or all the work would be done after the last fault."""
        due = self.faults * SPARE_FAULTS * min(1, self._done / self.jobs + 0.02)
        if self._hits >= due:
            return
        if not self._deck:
            self._deck = [name for name, kind in KINDS.items() for _ in range(kind.weight)]
            self._rng.shuffle(self._deck)
        name, site = self._deck.pop(), self._rng.choice(list(self.arena.sites))
        kind, rng = KINDS[name], random.Random(self._rng.random())
        site = site if kind.at_site else None
        if (kind.target, site) not in self._under_way:
            self._under_way[kind.target, site] = self._threads.submit(self._carry_out, name, site, rng)

    def _carry_out(self, name, site, rng):
        began, effect = time.time(), False
        with suppress(BrokerError):
            effect = KINDS[name].strike(self.arena, self.arena.sites.get(site), rng)
        effect = effect if isinstance(effect, Effect) else Effect(effect)
        fault = Fault(name, site, *effect, began, time.time())
        with open(self.arena.root / "faults.log", "a") as log:
            print(*(time.strftime("%T", time.localtime(each)) for each in (began, None)), fault, file=log)
        return fault

    def _note_ended_faults(self):
        for target in [target for target, future in self._under_way.items() if future.done()]:
            self.struck.append(self._under_way.pop(target).result())


def _once_gone(find, patience_s):
    """Return what `find` still finds after that long."""
    deadline = time.monotonic() + patience_s
    while (found := find()) and time.monotonic() < deadline:
        time.sleep(1)
    return found
