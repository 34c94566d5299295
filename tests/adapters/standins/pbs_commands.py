"""The commands of OpenPBS 23.06 and Torque 6. Their option letters are those of the real ones."""

import getopt
import os
import pwd
import re
import sys
from typing import ClassVar

from cluster import ACCOUNT, CPUS_PER_NODE, MAX_ARRAY, NODES, QUEUE_HOURS, Refusal

SERVER = "head.cluster.example.org"


def print_record(heading, attributes):
    """Long lines fold with a tab, also in the middle of a word."""
    print(heading)
    for key, value in attributes.items():
        if value is not None:
            print("\n\t".join(re.findall(".{1,78}", f"    {key} = {value}")))
    print()


def job_id(number, index):
    return f"{number}[{index}].{SERVER}" if index != 0 else f"{number}.{SERVER}"


class Family:
    def __init__(self, cluster, command):
        self.cluster = cluster
        self.command = command

    def refuse(self, status, message):
        raise Refusal(status, f"{self.command}: {message}")

    def parse(self, arguments):
        try:
            options, operands = getopt.getopt(arguments, self.letters[self.command])
        except getopt.GetoptError as error:
            self.refuse(2, f"invalid option -- '{error.opt}'\nusage: {self.command} [options]")
        if self.cluster.is_down:
            message = f"Connection refused\n{self.command}: cannot connect to server {SERVER} (errno=15010)"
            raise Refusal({"qstat": 255, "pbsnodes": 1}.get(self.command, 162), message)
        resources = ",".join(value for flag, value in options if flag == "-l")
        return dict(options) | {"-l": resources}, operands

    def find(self, wanted):
        number, first, last = re.match(r"(\d+)(?:\[(\d*)-?(\d*)\])?", wanted).groups()
        jobs = [job for job in self.cluster.jobs() if job["number"] == int(number)]
        return [job for job in jobs if not first or int(first) <= job["index"] <= int(last or first)]

    def qsub(self, arguments):
        options, operands = self.parse(arguments)
        resources = dict(part.split("=", 1) for part in options["-l"].split(",") if part)
        for name in resources.keys() - self.resources:
            self.refuse(187, f"Unknown resource Resource_List.{name}")
        queue = options.get("-q", "short")
        if queue not in QUEUE_HOURS:
            self.refuse(170, "Unknown queue")
        if options.get("-A", ACCOUNT) != ACCOUNT:
            self.refuse(193, "Invalid Account")
        clock = resources.get("walltime", f"{QUEUE_HOURS[queue]}:00:00").split(":")
        walltime_s = sum(int(part) * 60**power for power, part in enumerate(reversed(clock)))
        if walltime_s > QUEUE_HOURS[queue] * 3600:
            self.refuse(*self.beyond_limits)
        indices = self.indices(options)
        if len(indices) > MAX_ARRAY:
            self.refuse(*self.array_too_large)
        if self.cluster.is_full(len(indices)):
            self.refuse(*self.full)
        with open(operands[0] if operands else 0) as script:
            number = self.cluster.submit(
                script.read(),
                name=options.get("-N", "STDIN"),
                queue=queue,
                nodes=sum(map(int, re.findall(r"(?:^|\+)(\d+)", resources.get(self.node_resource, "1"))))
                or 1,
                indices=indices,
                held="-h" in options,
                walltime_s=walltime_s,
                variables=self.variables,
            )
        print(job_id(number, "" if indices[0] else 0))

    def variables(self, job, host_file):
        index = {self.index_variable: str(job["index"])} if job["index"] else {}
        return {"PBS_JOBID": job_id(job["number"], job["index"]), "PBS_NODEFILE": host_file} | index

    def qselect(self, arguments):
        options, _ = self.parse(arguments)
        if options.get("-u") in (None, pwd.getpwuid(os.getuid()).pw_name):
            for listed in dict.fromkeys(filter(None, map(self.selected_id, self.cluster.jobs()))):
                print(listed)

    def qdel(self, arguments):
        return self.each(self.parse(arguments)[1], self.delete)

    def each(self, ids, action):
        """An id that is refused sets the exit status, and the rest are still served."""
        status = 0
        for wanted in ids:
            try:
                action(wanted, self.find(wanted) or self.refuse(153, f"{self.unknown_id} {wanted}"))
            except Refusal as refusal:
                status, message = refusal.args
                print(message, file=sys.stderr)
        return status

    def delete(self, wanted, jobs):
        if all(job["state"] == "ended" for job in jobs):
            self.refuse(self.finished[0], f"{self.finished[1]} {wanted}")
        for job in jobs:
            self.cluster.stop(job, "cancelled")

    def qstat(self, arguments):
        if arguments == ["--version"]:
            return self.version()
        options, ids = self.parse(arguments)
        if "-B" in options:
            return print_record(f"Server: {SERVER}", {"default_queue": "short"} | self.server)
        if "-Q" in options:
            return self.print_queues()
        return self.each(ids, lambda wanted, jobs: self.print_jobs(wanted, jobs, options))

    def print_queues(self):
        for queue, hours in QUEUE_HOURS.items():
            queued, held, running = (
                self.cluster.count(state, queue) for state in ("queued", "held", "running")
            )
            attributes = {
                "queue_type": "Execution",
                "state_count": f"Transit:0 Queued:{queued} Held:{held} Waiting:0 Running:{running} Exiting:0",
                "resources_max.walltime": f"{hours:02}:00:00",
                "enabled": True,
                "started": True,
            }
            print_record(f"Queue: {queue}", attributes)

    def print_job(self, job, ended, **attributes):
        letter = {"queued": "Q", "held": "H", "running": "R", "ended": ended}[job["state"]]
        common = {"Job_Name": job["name"], "job_state": letter, "queue": job["queue"]}
        common["Hold_Types"] = "u" if letter == "H" else "n"
        print_record(f"Job Id: {job_id(job['number'], job['index'])}", common | attributes)

    def pbsnodes(self, arguments):
        self.parse(arguments)
        for node in NODES:
            print(node, *(f"     {key} = {value}" for key, value in self.node(node).items()), "", sep="\n")


class Pbs(Family):
    letters: ClassVar = {
        "qsub": "a:A:c:C:e:fhIj:J:k:l:m:M:N:o:p:q:r:R:S:u:v:VW:XzP:",
        "qstat": "ainpqrstwxu:fGHJMQEBW:T1F:D:",
        "qselect": "a:A:c:h:HJl:N:p:q:r:s:t:Tu:xP:",
        "qdel": "W:x",
        "pbsnodes": "acC:dD:F:HjlLoqrs:Sv",
    }
    resources: ClassVar = {"select", "place", "walltime", "pmem", "pvmem"}
    node_resource = "select"
    index_variable = "PBS_ARRAY_INDEX"
    server: ClassVar = {"max_array_size": MAX_ARRAY, "pbs_version": "23.06.06", "job_history_enable": True}
    unknown_id = "Unknown Job Id"
    finished = 35, "Job has finished"
    beyond_limits = 188, "Job violates queue and/or server resource limits"
    array_too_large = 3, "Array job exceeds server or queue size limit"
    full = 38, "would exceed queue generic's per-user limit"

    def version(self):
        print("pbs_version = 23.06.06")

    def indices(self, options):
        if "-J" not in options:
            return [0]
        first, last = map(int, options["-J"].split("-"))
        if options.get("-r") == "n":
            self.refuse(2, " cannot submit non-rerunable Array Job")
        if first >= last:
            self.refuse(2, "illegal -J value")
        return range(first, last + 1)

    def selected_id(self, job):
        return job["state"] != "ended" and job_id(job["number"], "" if job["index"] else 0)

    def print_jobs(self, wanted, jobs, options):
        if "-x" not in options and all(job["state"] == "ended" for job in jobs):
            self.refuse(35, f"{wanted} Job has finished, use -x or -H to obtain historical job information")
        if "[]" in wanted:
            print_record(f"Job Id: {wanted}", {"Job_Name": jobs[0]["name"], "job_state": "B", "array": True})
        for job in jobs if "[]" not in wanted or "-t" in options else ():
            code = job["code"]
            if code is not None:
                code = -29 if job["verdict"] == "walltime" else 128 - code if code < 0 else code
            substate = 91 if job["verdict"] == "cancelled" else 93 if code else 92
            ending = {"substate": substate, "Exit_status": code} if job["state"] == "ended" else {}
            self.print_job(job, "X" if job["index"] else "F", **ending)

    def node(self, name):
        return {
            "Mom": name,
            "state": "free",
            "resources_available.arch": "linux",
            "resources_available.host": name,
            "resources_available.mem": "16gb",
            "resources_available.ncpus": CPUS_PER_NODE,
            "resources_assigned.mem": "0kb",
            "resources_assigned.ncpus": self.cluster.busy_cpus(name),
        }


class Torque(Family):
    letters: ClassVar = {
        "qsub": "a:A:b:c:C:d:D:e:EfF:hi:Ij:J:k:K:l:L:m:M:nN:o:p:P:q:r:S:t:T:u:v:Vw:W:Xxz",
        "qstat": "acCeE:filn1pqrstu:xGMQRBW:",
        "qselect": "a:A:ec:h:l:N:p:q:r:s:u:",
        "qdel": "ab:cm:pW:t:",
        "pbsnodes": "acdlm:opqrs:xN:A:n",
    }
    resources: ClassVar = {"nodes", "walltime", "mem", "vmem", "pmem", "pvmem", "qos", "advres"}
    node_resource = "nodes"
    index_variable = "PBS_ARRAYID"
    server: ClassVar = {"max_job_array_size": MAX_ARRAY, "pbs_version": "6.1.3", "keep_completed": 300}
    unknown_id = "Unknown Job Id Error"
    finished = 170, "Request invalid for state of job MSG=invalid state for job - COMPLETE"
    beyond_limits = (
        190,
        "submit error (Job exceeds queue resource limits MSG=cannot satisfy queue max walltime)",
    )
    array_too_large = 236, "submit error (Bad Job Array Request MSG=Requested array size too large)"
    full = 226, "submit error (Maximum number of jobs already in queue for user)"

    def version(self):
        print("Version: 6.1.3", file=sys.stderr)

    def indices(self, options):
        first, last = map(int, options.get("-t", "0-0").split("-"))
        return range(first, last + 1)

    def selected_id(self, job):
        return job_id(job["number"], job["index"])

    def print_jobs(self, wanted, jobs, options):
        if "-x" in options:
            self.refuse(2, "the stand-in writes no XML")
        for job in jobs:
            code = job["code"]
            if code is not None:
                code = -11 if job["verdict"] == "walltime" else 256 - code if code < 0 else code
            name = f"{job['name']}-{job['index']}" if job["index"] else job["name"]
            self.print_job(job, "C", Job_Name=name, exit_status=code)

    def node(self, name):
        slots = ",".join(f"{slot}/1.{SERVER}" for slot in range(self.cluster.busy_cpus(name)))
        status = f"loadave=0.00,physmem=16777216kb,uname=Linux {name} 3.10.0 #1 SMP x86_64,opsys=linux"
        return {"state": "free", "np": CPUS_PER_NODE, "status": status} | ({"jobs": slots} if slots else {})
