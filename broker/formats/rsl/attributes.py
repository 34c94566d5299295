"""Apply each attribute of GRAM and of xRSL to a job."""

import re
from collections.abc import Callable, Container

from msgspec.structs import replace

from broker.formats.draft import Outcome, TextReport, ignore, one_of, refuse, suggestion
from broker.formats.option_values import integer, next_moment, variable
from broker.formats.reading import Options
from broker.formats.rsl import files
from broker.formats.rsl.clauses import Clause, Request
from broker.formats.rsl.substitution import GATEWAY
from broker.formats.shell_command import at_site, quoted, set_command, without_site_values
from broker.model.errors import InvalidError
from broker.model.inventory import canonical_arch
from broker.model.spec import Input, JobSpec, Limit, Notice

Action = Callable[[Request, Clause], Outcome | None]

SELECTORS = {"cluster": "hostname", "queue": "queue", "architecture": "arch", "opsys": "opsys"}

_REPEATABLE = {
    *SELECTORS,
    *("environment", "runtimeenvironment", "middleware", "notify", "executables"),
    *("inputfiles", "outputfiles", "filestagein", "filestageinshared", "filestageout"),
}
# Giving exactly the named value satisfies >= and <= for these, so they are read as `=`.
_AT_LEAST = {"memory", "minmemory", "disk", "count", "hostcount", "runtimeenvironment", "opsys"}
_AT_MOST = {"maxmemory", "maxtime", "maxwalltime", "maxcputime", "walltime", "cputime", "runtimeenvironment"}


def build(clauses: list[Clause], line: int, is_xrsl: bool, report: TextReport, options: Options) -> JobSpec:
    job = Request(clauses, is_xrsl, report, options)
    for clause in clauses:
        with report.at(clause.line, clause.name):
            _check(clause, job.given[clause.key])
    for clause in sorted(clauses, key=lambda each: _ORDER[each.key]):
        with report.at(clause.line, clause.name):
            report.record(clause.name, ATTRIBUTES[clause.key](job, clause))
    with report.at(line):
        return _finish(job)


def _check(clause: Clause, last: Clause) -> None:
    if clause.key not in ATTRIBUTES:
        advice = suggestion(
            clause.key, ATTRIBUTES, "remove it, or give the scheduler's option in submit_args"
        )
        raise InvalidError(f"neither GRAM nor xRSL has this attribute; {advice}")
    if clause.key not in _REPEATABLE and clause.values != last.values:
        raise InvalidError(f"it is given again, differently, on line {last.line}; keep one")
    allowed: dict[str, Container[str]] = {"=": ATTRIBUTES, "!=": SELECTORS, ">=": _AT_LEAST, "<=": _AT_MOST}
    for each in clause.choices:
        if each.key not in allowed.get(each.operator, ()) and each.key != "middleware":
            raise InvalidError(f"the comparison {each.operator} cannot be honoured here; write =")


def _finish(job: Request) -> JobSpec:
    if not job.program:
        raise InvalidError("the job has no program; add (executable=PATH)")
    if job.spec.launch and (job.after_run or any(step.startswith(("mv", "cp")) for step in job.before)):
        raise InvalidError("a job of several processes can stage and clean up only within its own directory")
    if job.spec.stdout and job.spec.stdout == job.spec.stderr:
        job.set(stderr=None, join_streams=True)
    if job.keeps_everything:
        job.set(outputs=None)
        if job.outputs:
            job.outputs.append(files.EVERYTHING)
    files.mark_executables(job)
    job.env = {name: value.replace(GATEWAY, "file://") for name, value in job.env.items()}
    set_command(job, [job.program, *job.arguments], job.before, job.after_run)
    return job.finish()


def _arguments(job: Request, clause: Clause) -> None:
    job.arguments = [word.replace(GATEWAY, "file://") for word in clause.words()]


def _environment(job: Request, clause: Clause) -> None:
    for name, value in clause.lists("(NAME value)"):
        if variable(without_site_values(name))[1] is not None:
            raise InvalidError("a variable's name cannot hold =; write each entry as (NAME value)")
        job.env[name] = value


def _library_path(job: Request, clause: Clause) -> None:
    earlier = job.env.get("LD_LIBRARY_PATH")
    rest = f":{earlier}" if earlier else at_site("${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
    job.env["LD_LIBRARY_PATH"] = ":".join(clause.words()) + rest


def _remote_io_url(job: Request, clause: Clause) -> None:
    job.inputs.append(Input(name=".remote_io_url", text=clause.text().replace(GATEWAY, "file://") + "\n"))
    job.env["GLOBUS_REMOTE_IO_URL"] = at_site("$BROKER_WORKDIR") + "/.remote_io_url"


def _user_name(job: Request, clause: Clause) -> None:
    complaint = quoted(job, f"this job must run as {clause.text()}")
    job.before.insert(
        0, f'{{ [ "$(id -un)" = {quoted(job, clause.text())} ] || {{ echo {complaint} >&2; exit 1; }}; }}'
    )


def _count(job: Request, clause: Clause) -> None:
    """GRAM starts that many copies, while xRSL reserves the slots and starts one."""
    job.set_resources(tasks=clause.number())
    job.set(launch=clause.number() > 1 and not job.is_xrsl)


def _job_type(job: Request, clause: Clause) -> None:
    kind = clause.choice("single", "multiple", "mpi")
    job.set(launch=kind == "mpi" or (kind == "multiple" and job.spec.resources.task_count > 1))


def _memory(job: Request, clause: Clause) -> None:
    resources = job.spec.resources
    job.set_resources(memory_total=max(clause.megabytes(resources.task_count), resources.memory_total or 0))


def _wall_time(job: Request, clause: Clause) -> None:
    job.set_resources(walltime_s=clause.seconds())


def _cpu_time(job: Request, clause: Clause) -> None:
    job.set(limits={Limit.CPU_TIME: clause.seconds()})


def _place(job: Request, clause: Clause) -> None:
    is_plain = clause.operator == "=" and not clause.alternatives
    if is_plain and clause.key == "queue" and not job.spec.needs.queue:
        job.set_needs(queue=clause.text())
    elif is_plain and clause.key == "architecture" and not job.spec.needs.arch:
        job.set_needs(arch=canonical_arch(clause.text()))
    else:
        job.conditions.append(" || ".join(map(_condition, clause.choices)))
        for other in clause.alternatives:
            with job.report.at(other.line):
                job.report.record(other.name)
        job.report.line = clause.line


def _condition(clause: Clause) -> str:
    fact, name = SELECTORS[clause.key], clause.text()
    test = one_of(fact, [name])
    if clause.operator == ">=":
        return f"{one_of(fact, [re.sub(r'[0-9][0-9.]*$', '*', name)])} && {test.replace('==', '>=', 1)}"
    if also := {"hostname": "site", "opsys": "os"}.get(fact):
        test += f" || {one_of(also, [name])}"
    return f"!({test})" if clause.operator == "!=" else test


def _contact(job: Request, clause: Clause) -> None:
    host = re.split("[:/]", clause.text().removeprefix("https://"))[0]
    job.conditions.append(_condition(clause._replace(key="cluster", values=[host])))


def _software(job: Request, clause: Clause) -> None:
    if clause.operator != "=":
        job.report.warn(f"only sites with exactly the software {clause.text()} match, not other versions")
    if len(clause.values) > 1:
        raise InvalidError("a runtime environment takes no options here; give them in (environment=...)")
    if len(job.spec.needs.software) >= 100:
        raise InvalidError("a job names at most 100 runtime environments")
    job.set_needs(software=(*job.spec.needs.software, clause.text()))


def _start_time(job: Request, clause: Clause) -> None:
    text = without_site_values(" ".join(clause.words()))
    match = re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)(?:[ T](\d\d?):(\d\d)(?::(\d\d))?)?", text, re.ASCII)
    if not match:
        raise InvalidError(f'{text!r} is not a moment; write "YYYY-MM-DD hh:mm"')
    job.set(begin=next_moment(job.options, *match.groups()))


def _notify(job: Request, clause: Clause) -> None:
    notice = job.spec.notice or Notice(on_done=False, on_failure=False)
    for request in clause.words():
        words = without_site_values(request).split()
        flags = "".join(word for word in words if "@" not in word) or "e"
        addresses = [word for word in words if "@" in word]
        if set(flags) - set("bqfecd") or not 0 < len(addresses) <= 100 - len(notice.addresses):
            raise InvalidError(
                'write letters from bqfecd and then at most 100 addresses, as in "be me@example.org"'
            )
        notice = Notice(
            (*notice.addresses, *addresses),
            on_start=notice.on_start or bool(set(flags) & set("bq")),
            on_done=notice.on_done or bool(set(flags) & set("fe")),
            on_failure=notice.on_failure or bool(set(flags) & set("fec")),
        )
    job.set(notice=notice)


def _mail(field: str) -> Action:
    def action(job: Request, clause: Clause) -> None:
        value = (clause.text(),) if field == "addresses" else clause.flag()
        job.set(notice=replace(job.spec.notice or Notice(on_done=False, on_failure=False), **{field: value}))

    return action


def _join(job: Request, clause: Clause) -> None:
    if clause.flag():
        job.set(join_streams=True, stdout=job.spec.stdout or job.spec.stderr, stderr=None)


def _dry_run(job: Request, clause: Clause) -> None:
    if clause.flag():
        raise InvalidError("this would only check the job; remove it, and use `broker check` for that")


_ONCE = "every job is kept durably and runs once"
_NO_SERVICE = "it is for a grid service, and none is involved"
_APART = "the jobs of a multi-request start independently"

# Attributes are applied in the order of these tables, since later ones build on earlier ones.
_GRAM: dict[str, Action] = {
    "restart": refuse("a Globus job cannot be taken over; describe the job itself"),
    "directory": files.directory,
    "scratchdir": files.scratch,
    "count": _count,
    "hostcount": lambda job, clause: job.set_resources(nodes=clause.number()),
    "jobtype": _job_type,
    "stdout": files.stream,
    "stderr": files.stream,
    "filestagein": files.stage_in,
    "filestageinshared": files.stage_in,
    "executable": files.executable,
    "stdin": files.stdin,
    "filestageout": files.stage_out,
    "filecleanup": files.clean_up,
    "arguments": _arguments,
    "environment": _environment,
    "librarypath": _library_path,
    "remoteiourl": _remote_io_url,
    "username": _user_name,
    "maxtime": _wall_time,
    "maxwalltime": _wall_time,
    "maxcputime": _cpu_time,
    "minmemory": _memory,
    "maxmemory": _memory,
    "queue": _place,
    "project": lambda job, clause: job.set_needs(account=clause.text()),
    "dryrun": _dry_run,
    "name": lambda job, clause: job.set(name=clause.text()),
    "label": lambda job, clause: job.set(labels={"label": clause.text()}),
    "emailaddress": _mail("addresses"),
    "emailonexecution": _mail("on_start"),
    "emailontermination": _mail("on_done"),
    "emailonabort": _mail("on_failure"),
    "resourcemanagercontact": _contact,
    "resourcemanagername": _contact,
    "subjobcommstype": ignore(_APART, lambda clause: clause.choice("independent")),
    "subjobstarttype": ignore(_APART, lambda clause: clause.choice("no-barrier")),
    "savestate": ignore(_ONCE, Clause.flag),
    "twophase": ignore(_ONCE, lambda clause: clause.text().lower() in ("yes", "no") or clause.number(0)),
    "grammyjob": ignore(_NO_SERVICE, lambda clause: clause.choice("collective", "independent")),
    **dict.fromkeys(("proxytimeout", "expiration"), ignore(_NO_SERVICE, lambda clause: clause.number(0))),
    **dict.fromkeys(
        ("gasscache", "loglevel", "logpattern", "savejobdescription"), ignore(_NO_SERVICE, Clause.word)
    ),
}
_XRSL_INPUTS: dict[str, Action] = {"inputfiles": files.input_files, "executables": files.executables}
_XRSL: dict[str, Action] = {
    "join": _join,
    "outputfiles": files.output_files,
    "jobname": _GRAM["name"],
    "countpernode": lambda job, clause: job.set_resources(tasks_per_node=clause.number()),
    "exclusiveexecution": lambda job, clause: job.set_resources(exclusive=clause.flag()),
    "walltime": _wall_time,
    "cputime": _cpu_time,
    "memory": _memory,
    "disk": lambda job, clause: job.conditions.append(f"disk_mb >= {clause.number()}"),
    "nodeaccess": lambda job, clause: job.conditions.append(clause.choice("inbound", "outbound")),
    "runtimeenvironment": _software,
    **dict.fromkeys(("cluster", "architecture", "opsys"), _place),
    "starttime": _start_time,
    "notify": _notify,
    "rerun": lambda job, clause: job.set(retries=integer(clause.text(), 0, 100)),
    "priority": lambda job, clause: job.set(priority=min(clause.number(), 100) - 50),  # ARC's default is 50.
    "gmlog": ignore("`broker show` and `broker why` give the diagnostics", Clause.word),
    "lifetime": ignore("results come home as soon as the job ends", Clause.seconds),
    **dict.fromkeys(
        ("gridtime", "benchmarks"),
        refuse("no site's speed is known, to scale this by; give wallTime instead"),
    ),
    **dict.fromkeys(
        ("middleware", "cache", "ftpthreads", "acl", "jobreport", "credentialserver"),
        ignore(_NO_SERVICE, Clause.word),
    ),
}
ATTRIBUTES = _XRSL_INPUTS | _GRAM | _XRSL
ONLY_XRSL = _XRSL_INPUTS.keys() | _XRSL.keys()
_ORDER = {key: at for at, key in enumerate(ATTRIBUTES)}
