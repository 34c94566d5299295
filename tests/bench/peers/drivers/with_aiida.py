"""A fresh profile and daemon. The job is `cat`, since the plug-in for plain programs returns a stream."""

import os
import subprocess
import time
from pathlib import Path
from shlex import split

from aiida import engine, load_profile, orm, plugins
from aiida.manage.configuration import create_profile, get_config
from serving import serve, settings

chosen = settings()


def verdi(words):
    subprocess.run(["verdi", *split(words)], check=True, stdout=subprocess.DEVNULL)


def set_up_profile():
    if not (database := chosen.get("database")):
        verdi("presto --use-zeromq")
        return load_profile()
    os.environ["PGHOST"] = database.pop("directory")  # AiiDA's own setting cannot name a socket
    storage = {f"database_{key}": value for key, value in (database | {"hostname": "", "port": 5432}).items()}
    profile = create_profile(
        config := get_config(create=True),
        name="bench",
        email="bench@localhost",
        storage_backend="core.psql_dos",
        storage_config=storage | {"repository_uri": Path("repository").absolute().as_uri()},
        broker_backend="core.zeromq",
        broker_config=plugins.BrokerFactory("core.zeromq").get_default_config(),
    )
    config.set_default_profile(profile.name, overwrite=True).store()
    return load_profile(profile.name, allow_switch=True)


def main():
    set_up_profile()
    computer = orm.Computer("slurm", "slurm", "", "core.ssh_async", "core.slurm", f"{chosen['there']}/aiida")
    computer.set_default_mpiprocs_per_machine(1)
    computer.store().configure(host="slurm", **chosen.get("transport", {}))
    if "poll_s" in chosen:
        computer.set_minimum_job_poll_interval(chosen["poll_s"])
    code = orm.InstalledCode(computer, "/bin/cat").store()
    calculation = plugins.CalculationFactory("core.templatereplacer")

    def submit(job):
        [name] = job["inputs"]
        template = {
            "cmdline_params": [name],
            "files_to_copy": [["in", name]],
            "output_file_name": job["output"],
        }
        options = {"resources": {"num_machines": 1}, "withmpi": False}
        files = {"in": orm.SinglefileData(Path(name).absolute())}
        return engine.submit(
            calculation, code=code, template=orm.Dict(template), files=files, metadata={"options": options}
        )

    def run(order):
        for job, node in [(job, submit(job)) for job in order.jobs]:
            while not node.is_terminated:
                time.sleep(0.1)
            assert node.is_finished_ok, node.exception or node.exit_message
            Path(job["output"]).write_text(node.outputs.output_parameters["value"])

    verdi(f"daemon start {chosen.get('workers', 1)}")
    time.sleep(8)  # the command returns before its workers have loaded
    serve(run, lambda: verdi("daemon stop"))


main()
