"""submitit and Hydra against a real daemon, with a site on this machine."""

import os
import time

import pytest
import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from broker.model.errors import InvalidError
from broker.submitit import BrokerJob
from broker.submitit.job import BrokerWatcher
from tests.futures.programs import run, write
from tests.submitit import samples


@pytest.fixture
def executor(broker, monkeypatch):
    monkeypatch.setattr(BrokerJob, "watcher", BrokerWatcher())
    executor = submitit.AutoExecutor("logs/%j", cluster="broker")
    executor.update_parameters(timeout_min=5, mem_gb=0.5, broker_software="python")
    return executor


def test_other_programs_keep_their_cluster_and_parameters(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert submitit.AutoExecutor(tmp_path).cluster == "local"
    (tmp_path / "srun").touch(0o755)
    executor = submitit.AutoExecutor(tmp_path)
    assert executor.cluster == "slurm"
    with pytest.warns(UserWarning, match="Use 'slurm_"):
        executor.update_parameters(account="lab", qos="high", time=5)
    assert executor.parameters == {"account": "lab", "qos": "high", "time": 5}


def test_a_native_slurm_job_keeps_its_environment(monkeypatch):
    for name, value in {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "77", "BROKER_JOB_ID": "3"}.items():
        monkeypatch.setenv(name, value)
    assert (submitit.JobEnvironment().cluster, submitit.JobEnvironment().job_id) == ("slurm", "77")


def test_an_array_gives_results_logs_and_errors(broker, executor):
    def divide(by):
        print("dividing")
        return 6 // by, submitit.JobEnvironment().job_id

    good, bad = executor.map_array(divide, [2, 0])
    assert good.result() == (3, good.job_id)
    assert (good.state, good.submission().args) == ("COMPLETED", (2,))
    assert "dividing" in good.stdout()
    with pytest.raises(FailedJobError, match="ZeroDivisionError"):
        bad.result()
    resources = broker.client.job(good.job_id.replace("_", ".")).spec.resources
    assert (resources.walltime_s, resources.memory_per_node) == (300, 2**29)
    assert os.listdir() == ["logs"]


def test_a_cancelled_job_says_so(executor):
    (job := executor.submit(time.sleep, 600)).cancel()
    with pytest.raises(UncompletedJobError, match="CANCELLED"):
        job.result()


def test_bad_parameters_are_refused_at_once(executor):
    with pytest.raises(InvalidError, match="--time"):
        executor.update_parameters(broker_time="soon")
    with pytest.raises(InvalidError, match="did you mean site="):
        executor.update_parameters(broker_sites="here")


def test_a_hydra_sweep_brings_its_directories_home(broker):
    write(broker, samples.HYDRA)
    run(
        broker,
        "train.py",
        "-m",
        "hydra/launcher=submitit_broker",
        "+hydra.launcher.options.software=python",
        "lr=1,2",
    )
    assert samples.scores(broker) == ["100", "200"]
    assert len([*broker.directory.glob("multirun/*/*/*/.hydra/config.yaml")]) == 2
