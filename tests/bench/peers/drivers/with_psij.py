"""PSI/J has no SSH, so this runs on the login node, and copies no files."""

from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState
from psij.executors.batch.slurm import SlurmExecutorConfig
from serving import serve, settings

chosen = settings()
config = SlurmExecutorConfig(work_directory=Path(chosen["there"], "psij"), **chosen.get("config", {}))
executor = JobExecutor.get_instance("slurm", config=config)


def run(order):
    jobs = [
        Job(JobSpec(executable=program, arguments=arguments, directory=Path(order.directory)))
        for program, *arguments in (job["command"] for job in order.jobs)
    ]
    for job in jobs:
        executor.submit(job)
    for job in jobs:
        assert job.wait().state == JobState.COMPLETED, job.status


serve(run)
