"""Submits Snakemake's jobs to the daemon, and reports how they end."""

import asyncio
import os
import secrets
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from broker.client import Client
from broker.model.errors import BrokerError, UnavailableError
from broker.model.spec import JobSpec
from broker.model.states import Control, State
from broker.model.views import JobView
from broker.snakemake.resources import unmapped_resources
from broker.snakemake.settings import ExecutorSettings

POLL_S = 0.2  # A poll goes to the daemon, and costs the sites nothing.
IDS_PER_REQUEST = 200
LOG_LINES = 40


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        # Every run of Snakemake imports the plug-in, and most do not need this module.
        from broker.snakemake.description import Describer

        self.client = Client()
        # Snakemake's own list of active jobs is empty during a poll, so a cancel cannot rely on it.
        self.unfinished: set[str] = set()
        self.submitting: tuple[JobSpec, str] | None = None
        self.warnings: set[str] = set()
        remote = self.workflow.remote_execution_settings
        if remote.immediate_submit or remote.jobscript:
            raise WorkflowError(
                "--executor broker takes neither --immediate-submit nor --jobscript; omit them"
            )
        try:
            self.describer = Describer(
                self.workflow, self.executor_settings or ExecutorSettings(), self.tmpdir
            )
        except BrokerError as error:
            raise WorkflowError(str(error)) from None

    def run_job(self, job: Any) -> None:
        for name in sorted(unmapped_resources(job) - set(self.workflow.global_resources.keys())):
            self._warn_once(f"broker does not ask the sites for the resource {name}.")
        try:
            spec, key = self.describer.describe(job), secrets.token_hex(16)
            # A new directory would otherwise be mixed with the old one's files.
            self.workflow.async_run(job.remove_existing_output())
            self.submitting = spec, key
            job_id = self.client.submit(spec, key=key)
        except BrokerError as error:
            self.submitting = None
            self._report_failure(SubmittedJobInfo(job), f"{job.name} was not submitted: {error}")
            return
        self.unfinished.add(job_id)
        self.submitting = None
        self.logger.info(f"Job {job.jobid} is broker job {job_id}.")
        assert spec.stdout
        self.report_job_submission(SubmittedJobInfo(job, job_id, {"log": Path(spec.stdout.path)}))

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        for start in range(0, len(active_jobs), IDS_PER_REQUEST):
            batch = {each.external_jobid: each for each in active_jobs[start : start + IDS_PER_REQUEST]}
            try:
                for view in self.client.jobs(*batch):
                    if view.state.is_final:
                        self._finish(batch[view.id], view)
                        del batch[view.id]
                    elif view.state is State.HELD:
                        self._warn_once(f"broker job {view.id} is held: {view.reason}")
            except UnavailableError as error:
                self._warn_once(f"Waiting for broker's daemon: {error}")
            for each in batch.values():
                yield each

    async def sleep(self) -> None:
        await asyncio.sleep(POLL_S)

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        if self.submitting:
            # The daemon may accept an interrupted submit. A repeat with its key gives the job's id.
            with suppress(BrokerError):
                self.unfinished.add(self.client.submit(self.submitting[0], key=self.submitting[1]))
        if ids := sorted(self.unfinished):
            try:
                self.client.status()  # This starts a daemon if there is none, which a control does not await.
                self.client.control(Control.CANCEL, *ids)
            except BrokerError as error:
                self.logger.error(f"Jobs may still run ({error}); run `broker cancel {' '.join(ids)}`.")

    def _finish(self, info: Any, view: JobView) -> None:
        if self.client.connection.gateway:
            self.client.fetch(view.id)
        self.unfinished.discard(view.id)
        log = info.aux["log"]
        if view.state is not State.DONE:
            place = f" at {view.site}" if view.site else ""
            ending = f"broker job {view.id} {view.state}{place}: {view.reason}"
            self._report_failure(info, "\n".join([ending, *view.notes, *_end_of(log)]))
            return
        for note in view.notes:
            self.logger.warning(f"broker job {view.id}: {note}")
        _touch_products(info.job)
        log.unlink(missing_ok=True)
        self.report_job_success(info)

    def _report_failure(self, info: Any, message: str) -> None:
        """Snakemake drops the message that comes with the error of a group, so it is logged apart."""
        self.logger.error(message)
        self.report_job_error(info)

    def _warn_once(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            self.logger.warning(message)


def _touch_products(job: Any) -> None:
    """The site's clock may be behind, and an output that is older than its input would be made again."""
    for each in job if job.is_group() else [job]:
        for path in each.products():
            if not path.is_storage and os.path.exists(path):
                path.touch()


def _end_of(log: Path) -> list[str]:
    if not log.exists():
        return []
    with log.open(errors="replace") as file:
        return [f"Its log {log} ends with:", *(f"    {line.rstrip()}" for line in deque(file, LOG_LINES))]
