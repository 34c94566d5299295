"""`BrokerExecutor` is submitit's executor plug-in.

Every program that uses submitit loads this file, so the rest of broker is imported only when it is needed.
"""

import tempfile
from pathlib import Path
from typing import Any

from submitit.core import core, utils

from broker.submitit.job import BrokerJob

_RENAMED = {"gpus_per_node": "gpus", "stderr_to_stdout": "join"}
_WITH_UNITS = {"timeout_min": ("time", "m"), "mem_gb": ("mem", "G")}
_LOGS = ("stdout", "stderr", "out_dir")


class _AnyParameter(set[str]):
    """submitit 1.5 gives a parameter without a prefix to the last executor that lists it.

    This set lists none, so `account=` stays `slurm_account=`. The executor checks its own parameters.
    """

    def __contains__(self, name: object) -> bool:
        return True


class BrokerExecutor(core.Executor):
    """Its own parameters are the options of `broker submit`, with `array_parallelism` and `modules`."""

    job_class = BrokerJob

    def __init__(self, folder: str | Path, max_num_timeout: int = 0) -> None:
        if max_num_timeout:
            raise ValueError(
                "broker does not requeue a submitit job at its time limit; leave max_num_timeout out"
            )
        super().__init__(folder)

    @classmethod
    def affinity(cls) -> int:
        """AutoExecutor never chooses this executor by itself."""
        return -1

    @classmethod
    def _valid_parameters(cls) -> set[str]:
        return _AnyParameter()

    def _convert_parameters(self, params: dict[str, Any]) -> dict[str, Any]:
        converted = {}
        for name, value in params.items():
            if name in _WITH_UNITS:
                name, unit = _WITH_UNITS[name]
                value = f"{value}{unit}" if value else None
            converted[_RENAMED.get(name, name)] = value
        return converted

    def _internal_update_parameters(self, **kwargs: Any) -> None:
        from broker.submitit.submission import described

        if name := next((each for each in _LOGS if each in kwargs), None):
            raise ValueError(f"{name} does not apply, as submitit's logs go to its folder; leave it out")
        parameters = self.parameters | self._convert_parameters(kwargs)
        described(parameters)
        self.parameters.update(parameters)

    def _internal_process_submissions(
        self, delayed_submissions: list[utils.DelayedSubmission]
    ) -> list[core.Job[Any]]:
        from broker.submitit.submission import submit

        # The pickles need a place before the jobs have their ids.
        (top := utils.JobPaths.get_first_id_independent_folder(self.folder)).mkdir(
            parents=True, exist_ok=True
        )
        pickles = Path(tempfile.mkdtemp(prefix=".submitted-", dir=top))
        return list(submit(delayed_submissions, self.parameters, self.folder, pickles))
