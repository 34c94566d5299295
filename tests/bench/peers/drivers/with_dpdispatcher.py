import os
from shlex import join

from dpdispatcher import Machine, Resources, Submission, Task
from serving import serve, settings

chosen = settings()
profile = {"hostname": "127.0.0.1", "port": chosen["port"], "username": chosen["user"]}
machine = Machine.load_from_dict(
    {
        "batch_type": chosen.get("batch_type", "Slurm"),
        "context_type": "SSHContext",
        "local_root": chosen["there"],
        "remote_root": chosen["there"],
        "remote_profile": profile | {"key_filename": chosen["key"]},
    }
)


def run(order):
    logs = {"outlog": None, "errlog": None} if chosen.get("without_logs") else {}
    tasks = [
        Task(join(job["command"]), ".", forward_files=job["inputs"], backward_files=[job["output"]], **logs)
        for job in order.jobs
    ]
    usual = {"number_node": 1, "cpu_per_node": 1, "gpu_per_node": 0, "queue_name": "", "group_size": 1}
    resources = Resources(**usual | chosen.get("resources", {}))
    work_base = os.path.relpath(order.directory, chosen["there"])
    submission = Submission(work_base, machine, resources, task_list=tasks)
    submission.run_submission(**chosen.get("run", {}))


serve(run)
