"""Turn a DRMAA 2 job template into a job description."""

import os
import re
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from broker.config.settings import Settings
from broker.daemon.api.drmaa import base_spec
from broker.daemon.api.drmaa.fields import DrmaaCaller
from broker.drmaa.codec import NEVER
from broker.drmaa.errors import UnsupportedAttributeError
from broker.drmaa.values import HOME_DIR, INDEX, WORKING_DIR, Cpu, JobTemplate, Os, ResourceLimit
from broker.model import placeholders
from broker.model.errors import InvalidError
from broker.model.spec import Array, IfExists, Input, JobSpec, Limit, Notice, Output, Stream, Workplace
from broker.model.units import KIB

Platform = TypeVar("Platform", Os, Cpu)

_PLACEHOLDER = re.compile("|".join(map(re.escape, (HOME_DIR, WORKING_DIR, INDEX))))
_LIMITS = {
    ResourceLimit.CORE_FILE_SIZE: (Limit.CORE_SIZE, KIB),
    ResourceLimit.CPU_TIME: (Limit.CPU_TIME, 1),
    ResourceLimit.DATA_SIZE: (Limit.DATA_SIZE, KIB),
    ResourceLimit.FILE_SIZE: (Limit.FILE_SIZE, KIB),
    ResourceLimit.OPEN_FILES: (Limit.OPEN_FILES, 1),
    ResourceLimit.STACK_SIZE: (Limit.STACK_SIZE, KIB),
    ResourceLimit.VIRTUAL_MEMORY: (Limit.VIRTUAL_MEMORY, KIB),
}

# Inventories use these names for the standard's operating systems and architectures.
OS_NAMES = {each: each.name.lower() for each in Os if each is not Os.OTHER_OS} | {
    Os.BSD: "freebsd",
    Os.HPUX: "hp-ux",
    Os.MACOS: "darwin",
    Os.WINNT: "windows",
}
ARCH_NAMES = {each: each.name.lower() for each in Cpu if each is not Cpu.OTHER_CPU} | {
    Cpu.X64: "x86_64",
    Cpu.ARM64: "aarch64",
}


def describe(
    template: JobTemplate, caller: DrmaaCaller, array: Array | None, settings: Settings, now: float
) -> JobSpec:
    """Attributes override the native specification, which overrides the category."""
    if not template.remote_command:
        raise InvalidError("the job template names no program; set remoteCommand")
    words = (template.remote_command, *template.args)
    spec = _with_options(JobSpec(words, array=array), template, caller, settings, now)
    places = _Places(spec, caller)
    spec = replace(
        spec,
        command=tuple(map(places.fill, spec.command)),
        name=places.fill(template.job_name or spec.name),
        hold=spec.hold or template.submit_as_hold,
        retries=spec.retries or int(template.rerunnable),
        priority=spec.priority if template.priority is None else template.priority,
    )
    variables = ((name, places.fill(value)) for name, value in template.job_environment.items())
    spec = base_spec.with_variables(spec, variables)
    spec = _with_files(_with_streams(spec, template, places), template, places)
    for step in (_with_resources, _with_needs, _with_times):
        spec = step(spec, template)
    spec = base_spec.as_clients_expect(_with_mail(spec, template, settings), caller)
    try:
        return msgspec.convert(msgspec.to_builtins(spec), JobSpec)  # The conversion checks the bounds.
    except msgspec.ValidationError as error:
        raise InvalidError(f"a number in the job template is out of range: {error}") from None


class _Places:
    def __init__(self, spec: JobSpec, caller: DrmaaCaller) -> None:
        in_place = spec.workplace is Workplace.IN_PLACE
        self.at_gateway = base_spec.local_directory(spec)
        self._values = {
            HOME_DIR: caller.home,
            WORKING_DIR: self.at_gateway if in_place else ".",
            INDEX: placeholders.INDEX if spec.array else "0",
        }

    def fill(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self._values[match[0]], text)

    def name_in_workdir(self, path: str, attribute: str) -> str:
        path = os.path.join(self.at_gateway, self.fill(path))
        name = os.path.relpath(path, self.at_gateway)
        if name.partition("/")[0] == "..":
            raise InvalidError(f"{attribute} names {path}, outside the job's directory; use a path within it")
        return name


def _with_options(
    spec: JobSpec, template: JobTemplate, caller: DrmaaCaller, settings: Settings, now: float
) -> JobSpec:
    workdir = template.working_directory or ""
    if WORKING_DIR in workdir:
        raise InvalidError(f"workingDirectory cannot be given in terms of {WORKING_DIR}; write it out")
    spec = base_spec.with_options(
        spec,
        caller,
        workdir=_Places(spec, caller).fill(workdir) or None,
        category=template.job_category,
        native=template.native_specification,
        categories=settings.categories,
        now=now,
        mappings=settings.portable,
    )
    options = f"{settings.categories.get(template.job_category or '')} {template.native_specification}"
    # A job that brings its own files and names no directory can go to any site.
    if (template.stage_in_files or template.stage_out_files) and not (
        spec.workdir or "--in-place" in options
    ):
        return replace(spec, workplace=Workplace.STAGED)
    return spec


def _with_streams(spec: JobSpec, template: JobTemplate, places: _Places) -> JobSpec:
    staged = spec.workplace is Workplace.STAGED
    inputs = {places.name_in_workdir(name, "stageInFiles") for name in template.stage_in_files.values()}
    outputs = {places.name_in_workdir(name, "stageOutFiles") for name in template.stage_out_files}

    def stream(path: str | None, listed: set[str], append: bool) -> Stream | None:
        if not path:
            return None
        path = places.fill(path)
        return Stream(path, at_site=not staged or os.path.normpath(path) in listed, append=append)

    joined = template.join_files or spec.join_streams
    stdout = stream(template.output_path, outputs, True) or spec.stdout
    stderr = None if joined else stream(template.error_path, outputs, True) or spec.stderr
    stdin = stream(template.input_path, inputs, False) or spec.stdin
    return replace(spec, stdin=stdin, stdout=stdout, stderr=stderr, join_streams=joined)


def _with_files(spec: JobSpec, template: JobTemplate, places: _Places) -> JobSpec:
    inputs = tuple(
        Input(places.fill(source), places.name_in_workdir(name, "stageInFiles"))
        for source, name in template.stage_in_files.items()
    )
    outputs = tuple(
        Output(
            places.name_in_workdir(name, "stageOutFiles"),
            places.fill(target),
            if_exists=IfExists.KEEP_BOTH if spec.array and INDEX not in target else IfExists.OVERWRITE,
        )
        for name, target in template.stage_out_files.items()
    )
    outputs += spec.outputs or ()
    return replace(spec, inputs=spec.inputs + inputs, outputs=outputs or spec.outputs)


def _with_resources(spec: JobSpec, template: JobTemplate) -> JobSpec:
    resources, limits = spec.resources, dict(spec.limits)
    least, most = template.min_slots, template.max_slots
    if least is not None and least != resources.total_cpus:
        resources = replace(resources, tasks=least, cpus_per_task=None)
    if most is not None and most < (slots := resources.total_cpus or 1):
        raise InvalidError(f"maxSlots is {most}, but the job needs {slots}; raise it or leave it unset")
    if template.min_phys_memory:
        resources = replace(resources, memory_per_node=template.min_phys_memory * KIB, memory_total=None)
    for name, amount in template.resource_limits.items():
        if name is ResourceLimit.WALLCLOCK_TIME:
            resources = replace(resources, walltime_s=amount)
        else:
            limit, unit = _LIMITS[name]
            limits[limit] = amount * unit
    return replace(spec, resources=resources, limits=limits)


def _with_needs(spec: JobSpec, template: JobTemplate) -> JobSpec:
    needs = spec.needs
    site, _, reservation = (template.reservation_id or "").rpartition("/")
    if site and not reservation:
        raise InvalidError(f"reservationId names only the site {site}; write {site}/NAME")
    needs = replace(
        needs,
        sites=(site,) if site else needs.sites,
        reservation=reservation or needs.reservation,
        queue=template.queue_name or needs.queue,
        hosts=tuple(template.candidate_machines) or needs.hosts,
        account=template.accounting_id or needs.account,
        os=_platform(template.machine_os, OS_NAMES, "machineOS") or needs.os,
        arch=_platform(template.machine_arch, ARCH_NAMES, "machineArch") or needs.arch,
    )
    return replace(spec, needs=needs)


def _platform(value: Platform | None, names: dict[Platform, str], attribute: str) -> str | None:
    if value is not None and value not in names:
        raise InvalidError(f"{attribute} cannot be {value.name}; name one, or use candidateMachines")
    return None if value is None else names[value]


def _with_times(spec: JobSpec, template: JobTemplate) -> JobSpec:
    if template.start_time == NEVER:
        raise InvalidError("startTime cannot be infinite; set submitAsHold instead")
    if template.start_time:
        spec = replace(spec, begin=template.start_time.timestamp() or None)
    if template.deadline_time and template.deadline_time != NEVER:
        spec = replace(spec, deadline=template.deadline_time.timestamp() or 1)  # A time of 0 means none.
    return spec


def _with_mail(spec: JobSpec, template: JobTemplate, settings: Settings) -> JobSpec:
    started, ended = template.email_on_started, template.email_on_terminated
    if not (template.email or started or ended):
        return spec
    if not settings.hook:
        raise UnsupportedAttributeError("mail is sent by the completion hook; set one in the config")
    return replace(spec, notice=Notice(tuple(template.email), started, ended, ended))
