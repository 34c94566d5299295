"""Turn a DRMAA 1.0 job template into a job description."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from broker.daemon.api.drmaa import base_spec
from broker.daemon.api.drmaa.attributes import HOME, INDEX, WORKDIR, Moment, StreamPath, parse_template
from broker.daemon.api.drmaa.errors import DrmaaError, Errno
from broker.daemon.api.drmaa.fields import DrmaaCaller
from broker.formats.option_values import next_moment
from broker.formats.reading import Mappings, Options
from broker.model import placeholders
from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.spec import Array, JobSpec, Notice, Stream, Workplace

Given = Mapping[str, Any]  # This is what `parse_template` returns.

_STREAMS = {"i": ("input_path", "stdin"), "o": ("output_path", "stdout"), "e": ("error_path", "stderr")}
_GRID_ENGINE_VARIABLE = re.compile(r"\$(JOB_ID|JOB_NAME|TASK_ID)")


def describe(
    template: Mapping[str, Sequence[str]],
    caller: DrmaaCaller,
    indices: Indices | None,
    categories: Mapping[str, str],
    now: float,
    mappings: Mappings | None = None,
) -> JobSpec:
    """Attributes override the native specification, which overrides the category."""
    given = parse_template(template)
    if "remote_command" not in given:
        raise DrmaaError(Errno.DENIED_BY_DRM, "the job template names no program; set drmaa_remote_command")
    if indices is None:
        _check_has_no_index(template)
    spec = JobSpec(
        command=tuple(word.replace(INDEX, placeholders.INDEX) for word in _command(given)),
        name=given.get("job_name", ""),
        array=Array(indices, index_name=None) if indices else None,
    )
    spec = base_spec.with_options(
        spec,
        caller,
        workdir=given.get("wd", "").replace(HOME, caller.home).replace(INDEX, placeholders.INDEX) or None,
        category=given.get("job_category"),
        native=given.get("native_specification"),
        categories=categories,
        now=now,
        mappings=mappings,
    )
    spec = replace(
        spec, name=given.get("job_name", spec.name), hold=spec.hold or given.get("js_state", False)
    )
    spec = base_spec.with_variables(spec, given.get("v_env", ()))
    spec = _with_mail(_with_limits(_with_streams(spec, given, caller), given), given)
    for attribute, field in (("start_time", "begin"), ("deadline_time", "deadline")):
        if attribute in given:
            spec = replace(spec, **{field: _epoch(given[attribute], caller, now)})
    return base_spec.as_clients_expect(spec, caller)


def _command(given: Given) -> tuple[str, ...]:
    return (given["remote_command"], *given.get("v_argv", ()))


def _check_has_no_index(template: Mapping[str, Sequence[str]]) -> None:
    for name, values in template.items():
        if name != "drmaa_v_env" and any(INDEX in value for value in values):
            raise DrmaaError(
                Errno.CONFLICTING_ATTRIBUTE_VALUES, f"{name} has {INDEX}, which only a bulk job can fill in"
            )


def _with_streams(spec: JobSpec, given: Given, caller: DrmaaCaller) -> JobSpec:
    for letter, (attribute, field) in _STREAMS.items():
        if attribute in given:
            transferred = letter in given.get("transfer_files", "")
            stream = _stream(spec, given[attribute], caller, transferred)
            spec = replace(spec, **{field: replace(stream, append=letter != "i")})
    joined = given.get("join_files", spec.join_streams)
    return replace(spec, join_streams=joined, stderr=None if joined else spec.stderr)


def _stream(spec: JobSpec, where: StreamPath, caller: DrmaaCaller, transferred: bool) -> Stream:
    if HOME in where.path[1:] or WORKDIR in where.path[1:]:
        raise InvalidError(f"{HOME} and {WORKDIR} can only start a path, unlike in {where.path}")
    at_site = not transferred and spec.workplace is not Workplace.STAGED
    if transferred and where.host.partition(".")[0] not in (
        "",
        "localhost",
        socket.gethostname().partition(".")[0],
    ):
        raise InvalidError(
            f"{where.path} can be transferred only to or from here, not {where.host}; leave the host out"
        )
    values = {"JOB_ID": placeholders.ARRAY_ID, "TASK_ID": placeholders.INDEX, "JOB_NAME": spec.title}
    home = "~" if at_site and spec.workplace is Workplace.SITE_DIR else caller.home
    path = _GRID_ENGINE_VARIABLE.sub(lambda match: values[match[1]], where.path)
    path = path.replace(HOME, home).replace(WORKDIR, ".").replace(INDEX, placeholders.INDEX)
    return Stream(path if at_site else os.path.join(base_spec.local_directory(spec), path), at_site)


def _with_limits(spec: JobSpec, given: Given) -> JobSpec:
    """A soft limit is an estimate, and ends no job."""
    if hard := [given[name] for name in ("wct_hlimit", "duration_hlimit") if name in given]:
        spec = replace(spec, resources=replace(spec.resources, walltime_s=min(hard)))
    soft = {f"drmaa_{name}": str(given[name]) for name in ("wct_slimit", "duration_slimit") if name in given}
    return replace(spec, labels=spec.labels | soft)


def _with_mail(spec: JobSpec, given: Given) -> JobSpec:
    if given.get("block_email"):
        return replace(spec, notice=None)
    if addresses := given.get("v_email"):
        return replace(spec, notice=replace(spec.notice or Notice(), addresses=addresses))
    return spec


def _epoch(moment: Moment, caller: DrmaaCaller, now: float) -> float:
    def at(offset: int) -> float:
        return next_moment(Options(now=now, utc_offset_s=offset), *moment.fields)

    if moment.utc_offset_s is not None:
        return at(moment.utc_offset_s)
    roughly = at(base_spec.utc_offset_s(caller, now))
    return at(base_spec.utc_offset_s(caller, roughly))  # Summer time may begin or end before then.
