"""Register `hydra/launcher=submitit_broker`. Hydra finds launchers only in this namespace package.

Every Hydra program loads this file, and so does each job at its site, so it imports nothing of broker's.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, filter_overrides, log, run_job, setup_globals
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict


@dataclass
class BrokerQueueConf:
    """The keys are those that all of Hydra's submitit launchers have, and broker's own `options`."""

    _target_: str = f"{__name__}.BrokerLauncher"
    submitit_folder: str = "${hydra.sweep.dir}/.submitit/%j"
    timeout_min: int = 60
    cpus_per_task: int | None = None
    gpus_per_node: int | None = None
    tasks_per_node: int = 1
    mem_gb: int | None = None
    nodes: int = 1
    name: str = "${hydra.job.name}"
    stderr_to_stdout: bool = False
    array_parallelism: int | None = None
    options: dict[str, Any] = field(default_factory=dict)


ConfigStore.instance().store("submitit_broker", BrokerQueueConf, group="hydra/launcher", provider="broker")


class BrokerLauncher(Launcher):
    """Each job's config is composed here, because the site does not have the program's config files."""

    def __init__(
        self, submitit_folder: str, options: DictConfig, array_parallelism: int | None, **shared: Any
    ):
        self._folder, self._shared = submitit_folder, shared
        plain = OmegaConf.to_container(OmegaConf.create(options), resolve=True)
        self._options = {"array_parallelism": array_parallelism, **plain}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task, self._config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        import submitit

        setup_globals()
        sweep = os.path.relpath(self._config.hydra.sweep.dir)
        if sweep.startswith("."):
            raise HydraException(
                f"jobs cannot bring their files back to {self._config.hydra.sweep.dir}; "
                "set hydra.sweep.dir to a directory inside the current one, whose name starts with no dot"
            )
        Path(sweep).mkdir(parents=True, exist_ok=True)
        if "mode" in self._config.hydra.sweep:
            os.chmod(sweep, int(str(self._config.hydra.sweep.mode), 8))
        log.info(f"Submitit 'broker' sweep output dir : {sweep}")
        configs = []
        for number, overrides in enumerate(job_overrides, initial_job_idx):
            log.info(f"\t#{number} : {' '.join(filter_overrides(overrides))}")
            configs.append(
                config := self._context.config_loader.load_sweep_config(self._config, list(overrides))
            )
            with open_dict(config):
                config.hydra.job.num, config.hydra.sweep.dir = number, sweep
        named = self._options.get("modules", [])
        targets = {name for each in configs for name in _targets(OmegaConf.to_container(each))}
        modules = [*([named] if isinstance(named, str) else named), *filter(find_spec, targets)]
        executor = submitit.AutoExecutor(self._folder, cluster="broker")
        own = {f"broker_{name}": value for name, value in (self._options | {"modules": modules}).items()}
        executor.update_parameters(**self._shared, **own)
        with executor.batch():
            jobs = [
                executor.submit(_run, self._context, self._task, each, Singleton.get_state())
                for each in configs
            ]
        returns = [job.results()[0] for job in jobs]
        for each in returns:
            each.working_dir = os.path.abspath(each.working_dir)
        return returns


def _run(context: HydraContext, task: TaskFunction, config: DictConfig, state: Any) -> JobReturn:
    import submitit

    Singleton.set_state(state)
    setup_globals()
    with open_dict(config):
        config.hydra.job.id = submitit.JobEnvironment().job_id
        config.hydra.runtime.cwd = top = os.getcwd()
    returned = run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    returned.working_dir = os.path.relpath(returned.working_dir, top)
    return returned


def _targets(value: object) -> Iterator[str]:
    """Yield the top-level modules that `hydra.utils.instantiate` may import."""
    if isinstance(value, dict):
        if (top := str(value.get("_target_", "")).partition(".")[0]).isidentifier() and top != "__main__":
            yield top
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _targets(each)
