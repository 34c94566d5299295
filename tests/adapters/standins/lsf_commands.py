"""The commands of LSF 10.1, with those of their options that a batch job has use for."""

import os
import re
import sys
import time

from cluster import ACCOUNT, CPUS_PER_NODE, MAX_ARRAY, NODES, QUEUE_HOURS, Refusal

# The options of each command: those that take a value, and those that do not.
OPTIONS = {
    "bsub": ("-J -q -P -G -n -R -M -W -gpu -m -U -sla -cwd -o -e -app -g", "-rn -r -x -H"),
    "bjobs": ("-o -u", "-a -noheader"),
    "bacct": ("", "-l"),
    "bqueues": ("-u", "-l -w"),
    "bhosts": ("", "-w -X -gpu"),
    "bmgroup": ("", "-w -r"),
    "bparams": ("", "-a"),
    "lshosts": ("", "-w"),
}
STATES = {"queued": "PEND", "held": "PSUSP", "running": "RUN", "suspended": "USUSP"}
VERDICTS = {
    "cancelled": "TERM_OWNER: job killed by owner",
    "walltime": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
}
QUEUE = """
QUEUE: {name}
  -- For {name} jobs.{default}

PARAMETERS/STATISTICS
PRIO NICE STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN SSUSP USUSP  RSV PJOBS
 30    0  Open:Active       -    -    -    - {total:5} {pending:5} {running:5}     0     0    0 {pending:5}

MAXIMUM LIMITS:
 RUNLIMIT
 {minutes}.0 min

USERS: all
HOSTS:  compute/"""


def fields_of(job):
    index = f"[{job['index']}]" if job["index"] else ""
    return {
        "id": f"{job['number']}{index}",
        "jobid": job["number"],
        "jobindex": job["index"],
        "job_name": job["name"] + index,
        "queue": job["queue"],
        "stat": STATES.get(job["state"], "EXIT" if job["code"] or job["verdict"] else "DONE"),
        "exit_code": (128 - job["code"] if job["code"] < 0 else job["code"]) if job["code"] else "-",
        "exit_reason": VERDICTS.get(job["verdict"], "-") if job["state"] == "ended" else "-",
        "pend_reason": "New job is waiting for scheduling;" if job["state"] == "queued" else "-",
    }


def variables(job, host_file):
    return {
        "LSB_JOBID": str(job["number"]),
        "LSB_JOBINDEX": str(job["index"]),
        "LSB_DJOB_HOSTFILE": host_file,
    }


def not_submitted(message):
    return Refusal(255, f"{message}. Job not submitted.")


class Lsf:
    def __init__(self, cluster, command):
        self.cluster = cluster
        self.command = command

    def parse(self, arguments):
        valued, bare = (names.split() for names in OPTIONS.get(self.command, ("", "")))
        options = {}
        while arguments and arguments[0].startswith("-"):
            flag = arguments.pop(0)
            if flag not in valued + bare:
                raise Refusal(
                    255, f"{self.command}: illegal option -- {flag[1:]}\nUsage: {self.command} [-h]"
                )
            options[flag] = arguments.pop(0) if flag in valued else True
        self.retry_while(lambda: self.cluster.is_down, "LSF is down. Please wait ...")
        return options, arguments

    def retry_while(self, condition, notice):
        """Like the real commands, never give up unless LSB_NTRIES says so."""
        while condition():
            if "LSB_NTRIES" in os.environ:
                raise not_submitted(notice) if self.command == "bsub" else Refusal(255, notice)
            print(f"{notice}. Retrying in 1 seconds...", file=sys.stderr)
            time.sleep(1)

    def bsub(self, arguments):
        options, command = self.parse(arguments)
        queue = options.get("-q", "short")
        if queue not in QUEUE_HOURS:
            raise not_submitted(f"{queue}: No such queue")
        if options.get("-P", ACCOUNT) != ACCOUNT:
            raise not_submitted(f"Invalid project {options['-P']}\nRequest aborted by esub")
        minutes = int(options.get("-W", QUEUE_HOURS[queue] * 60))
        if minutes > QUEUE_HOURS[queue] * 60:
            raise not_submitted("RUNLIMIT: Cannot exceed queue's hard limit(s)")
        name, first, last = re.fullmatch(r"(.*?)(?:\[(\d+)-(\d+)\])?", options.get("-J", "job")).groups("0")
        indices = range(int(first), int(last) + 1)
        if len(indices) > MAX_ARRAY:
            raise not_submitted("Job array index too large")
        self.retry_while(
            lambda: self.cluster.is_full(len(indices)), "User <me>: Pending job threshold reached"
        )
        tile = re.search(r"ptile=(\d+)", options.get("-R", ""))
        number = self.cluster.submit(
            " ".join(command) or sys.stdin.read(),
            name=name,
            queue=queue,
            nodes=-(-int(options.get("-n", 1)) // int(tile[1])) if tile else 1,
            indices=indices,
            held="-H" in options,
            walltime_s=minutes * 60,
            variables=variables,
        )
        print(f"Job <{number}> is submitted to {'' if '-q' in options else 'default '}queue <{queue}>.")

    def bjobs(self, arguments):
        options, _ = self.parse(arguments)
        names, delimiter = re.fullmatch(r"(.*) delimiter='(.)'", options["-o"]).groups()
        jobs = [job for job in self.cluster.jobs() if "-a" in options or job["state"] != "ended"]
        if not jobs:
            raise Refusal(255, "No job found" if "-a" in options else "No unfinished job found")
        if "-noheader" not in options:
            print(*names.upper().split(), sep=delimiter)
        for fields in map(fields_of, jobs):
            print(*(fields[name] for name in names.split()), sep=delimiter)

    def bacct(self, arguments):
        _, ids = self.parse(arguments)
        for job in map(fields_of, self.cluster.jobs()):
            if job["stat"] in ("DONE", "EXIT") and (job["id"] in ids or str(job["jobid"]) in ids):
                reason = "" if job["exit_reason"] == "-" else f"; {job['exit_reason']}"
                print("-" * 78, end="\n\n")
                for line in (
                    "Job <{id}>, Job Name <{job_name}>, User <me>, Status <{stat}>, Queue <{queue}>".format(
                        **job
                    ),
                    f"Mon Oct  8 17:09:51: Completed <{job['stat'].lower()}>{reason}.",
                ):
                    print(line[:79], *re.findall(".{1,58}", line[79:]), sep="\n" + " " * 21)

    def control(self, arguments, verb, action):
        status = 0
        for wanted in self.parse(arguments)[1]:
            jobs = [
                job for job in self.cluster.jobs() if wanted in (fields_of(job)["id"], str(job["number"]))
            ]
            if all(job["state"] == "ended" for job in jobs):
                status = 255
                problem = "Job has already finished" if jobs else "No matching job found"
                print(f"Job <{wanted}>: {problem}", file=sys.stderr)
                continue
            for job in jobs:
                action(job)
            print(f"Job <{wanted}> is being {verb}")
        return status

    def bkill(self, arguments):
        return self.control(arguments, "terminated", lambda job: self.cluster.stop(job, "cancelled"))

    def bstop(self, arguments):
        return self.control(arguments, "stopped", lambda job: self.cluster.suspend(job, True))

    def bresume(self, arguments):
        return self.control(arguments, "resumed", lambda job: self.cluster.suspend(job, False))

    def bqueues(self, arguments):
        self.parse(arguments)
        for name, hours in QUEUE_HOURS.items():
            counts = {
                "pending": self.cluster.count("queued", name),
                "running": self.cluster.count("running", name),
            }
            default = "  This is the default queue." if name == "short" else ""
            print(
                QUEUE.format(
                    name=name, default=default, minutes=hours * 60, total=sum(counts.values()), **counts
                )
            )

    def bhosts(self, arguments):
        if "-gpu" in self.parse(arguments)[0]:
            return
        print("HOST_NAME          STATUS          JL/U    MAX  NJOBS    RUN  SSUSP  USUSP    RSV")
        for node in NODES:
            busy = self.cluster.busy_cpus(node)
            status = "closed_Full" if busy == CPUS_PER_NODE else "ok"
            print(f"{node:18} {status:18} - {CPUS_PER_NODE:6} {busy:6} {busy:6}      0      0      0")

    def lshosts(self, arguments):
        self.parse(arguments)
        print("HOST_NAME      type    model  cpuf ncpus maxmem maxswp server RESOURCES")
        for node in NODES:
            print(f"{node:12} X86_64   PC6000 116.1 {CPUS_PER_NODE:5}    16G     4G    Yes ()")

    def bmgroup(self, arguments):
        self.parse(arguments)
        print("GROUP_NAME    HOSTS\ncompute      ", *NODES)

    def bparams(self, arguments):
        self.parse(arguments)
        print(f"lsb.params configuration\n\tDEFAULT_QUEUE = short\n\tMAX_JOB_ARRAY_SIZE = {MAX_ARRAY}")

    def lsid(self, arguments):
        self.parse(arguments)
        print("IBM Spectrum LSF Standard 10.1.0.13, Apr 15 2022\n\nMy cluster name is standin")
