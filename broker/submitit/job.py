"""Show broker's jobs as submitit's, which have the ids and states of Slurm."""

import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from submitit.core import core, utils

if TYPE_CHECKING:
    from broker.client import Client

POLL_S = 0.25
_Result = TypeVar("_Result")
_STATES = {
    **dict.fromkeys(("waiting", "held", "staging-in", "queued"), "PENDING"),
    **dict.fromkeys(("running", "suspended"), "RUNNING"),
    "staging-out": "COMPLETING",
    "done": "COMPLETED",
    "failed": "FAILED",
    "cancelled": "CANCELLED",
}
_FAILURES = {"time-limit": "TIMEOUT", "memory": "OUT_OF_MEMORY", "node-failure": "NODE_FAIL"}


class BrokerWatcher(core.InfoWatcher):
    """One listing answers for all the jobs of an array."""

    def __init__(self) -> None:
        super().__init__()
        self._listed_at: dict[str, float] = {}

    @cached_property
    def client(self) -> "Client":
        from broker.client import Client

        return Client()

    def get_info(self, job_id: str, mode: str = "standard") -> dict[str, str]:
        array = job_id.partition("_")[0]
        is_old = time.monotonic() - self._listed_at.get(array, float("-inf")) > POLL_S
        if mode == "force" or (mode == "standard" and is_old and job_id not in self._finished):
            for job in self.client.jobs(array):
                state = (
                    _FAILURES.get(job.cause or "", "FAILED") if job.state == "failed" else _STATES[job.state]
                )
                info = {"JobID": job.id, "State": state, "Site": job.site or "", "Reason": job.reason or ""}
                self._info_dict[name := job.id.replace(".", "_")] = info
                (self._finished.add if job.state.is_final else self._finished.discard)(name)
            self._listed_at[array] = time.monotonic()
        return self._info_dict.get(job_id, {})

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return self.get_info(job_id, mode).get("State", "UNKNOWN")


class BrokerJob(core.Job[_Result]):
    """Job `12_3` is broker's `12.3`."""

    watcher: BrokerWatcher = BrokerWatcher()
    _results_timeout_s = 0  # A job ends only after its files have come home.

    def cancel(self, check: bool = True) -> None:
        from broker.model.errors import BrokerError, WrongStateError
        from broker.model.states import Control

        with suppress(WrongStateError if check else BrokerError):
            self.watcher.client.control(Control.CANCEL, self.job_id.replace("_", "."))

    def done(self, force_check: bool = False) -> bool:
        """The result may arrive before the job's other files, so it counts only if the daemon cannot tell."""
        from broker.model.errors import NotFoundError

        try:
            return self.watcher.is_done(self.job_id, "force" if force_check else "standard")
        except NotFoundError:
            if self.task(0).paths.result_pickle.exists():
                return True
            raise

    def wait(self) -> None:
        while not self.done():
            time.sleep(POLL_S)

    def _get_outcome_and_result(self) -> tuple[str, Any]:
        from broker.futures.outcomes import delivered

        result = self.paths.result_pickle
        if (latest := delivered(result, self.job_id.replace("_", "."))) != result:
            latest.replace(result)
        if not result.exists():
            info = self.get_info()
            raise utils.UncompletedJobError(
                f"Job {self.job_id} gave no result (state: {info['State']}): {info['Reason']}\n"
                + (self.stderr() or self.stdout() or "")
            )
        return super()._get_outcome_and_result()
