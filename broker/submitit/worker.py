"""Run a submitit job at its site. This file travels with the job, so it imports nothing of broker's."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

from submitit.core.job_environment import JobEnvironment

FOLDER = ".broker-call"
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


class BrokerJobEnvironment(JobEnvironment):
    """submitit chooses this only where SUBMITIT_EXECUTOR is `broker`, which only `BrokerExecutor` sets."""

    _env = {"num_tasks": "BROKER_TASKS", "num_nodes": "BROKER_NODES"}  # noqa: RUF012

    @property
    def raw_job_id(self) -> str:
        return os.environ["BROKER_JOB_ID"].replace(".", "_")

    @property
    def array_job_id(self) -> str | None:
        return os.environ["BROKER_ARRAY_ID"] if self.array_task_id else None

    @property
    def array_task_id(self) -> str | None:
        return os.environ.get("BROKER_INDEX") or None

    @property
    def hostnames(self) -> Sequence[str]:
        return list(dict.fromkeys(Path(os.environ["BROKER_NODEFILE"]).read_text().split()))

    @property
    def global_rank(self) -> int:
        if self.num_tasks == 1:  # A packed job would otherwise see its pilot's rank.
            return 0
        for name in _RANKS:
            if name in os.environ:
                return int(os.environ[name])
        raise RuntimeError(
            f"the launcher on {socket.gethostname()} sets none of {', '.join(_RANKS)}; use one task"
        )

    @property
    def node(self) -> int:
        return self.global_rank // (self.num_tasks // self.num_nodes)

    @property
    def local_rank(self) -> int:
        return self.global_rank % (self.num_tasks // self.num_nodes)

    def _handle_signals(self, *_: object, **__: object) -> None:
        """submitit's handlers ignore SIGTERM and expect a requeue, so they would delay every cancel."""
