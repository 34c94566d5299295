"""Gather what a bug report needs, without the secrets of the installation."""

import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any

from broker.admin.redact import HIDDEN, Redactor
from broker.client.probe import query_if_running
from broker.client.wire import Request
from broker.config.document import parse, read_text
from broker.config.paths import Paths
from broker.config.settings import load_settings
from broker.model.errors import BrokerError
from broker.model.units import KIB, format_size

_PATIENCE_S = 5
_NEWEST_JOBS = 20
_LOG_LINES, _LOG_BYTES = 100, 64 * KIB
# Of any other key of the config, the report says only that it is set.
_SHOWN_KEYS = {
    *("scheduler", "transport", "policy", "cpus", "memory", "cache", "enabled", "memory_per", "memory_unit"),
    *("poll", "refresh", "grace", "timeout", "move_after", "pack_time", "keep", "wait_for_verdict"),
    *("allow_race", "max_queued", "max_array", "max_connects_per_hour", "max_jobs", "max_cpus", "max_moves"),
}
_DAEMON_FIELDS = ("version", "pid", "problem")
_SITE_FIELDS = ("name", "state", "scheduler", "version", "cpus", "queued", "running", "age_s", "reason")
_JOB_FIELDS = ("id", "state", "site", "cause", "exit_code", "counts", "reason")


def diagnose(paths: Paths) -> dict[str, list[str]]:
    table = _config_table(paths)
    redactor = Redactor(table["sites"] if isinstance(table.get("sites"), dict) else ())
    return {
        "versions": list(_versions()),
        "environment": sorted(name for name in os.environ if name.startswith(("BROKER_", "XDG_"))),
        "files": list(_files(paths)),
        "config": [_verdict(paths, redactor), *_keys(table, (), redactor)],
        **_from_daemon(redactor),
        "log": list(redactor.log(_end_of_log(paths)))[-_LOG_LINES:],
    }


def _versions() -> Iterator[str]:
    yield f"broker {version('gridbroker')}"
    yield f"{platform.python_implementation()} {platform.python_version()} on {platform.platform()}"
    for requirement in requires("gridbroker") or ():
        name = re.split(r"[^\w-]", requirement)[0]
        with suppress(PackageNotFoundError):  # An extra may not be installed.
            yield f"{name} {version(name)}"


def _files(paths: Paths) -> Iterator[str]:
    files = {"config": Path(paths.config), "socket": Path(paths.socket), "log": Path(paths.log)}
    with suppress(OSError):
        files |= {f"state/{path.name}": path for path in sorted(Path(paths.state).iterdir())}
        yield f"{format_size(shutil.disk_usage(paths.state).free)} free for the state"
    for name, path in files.items():
        try:
            status = path.stat()
            yield f"{name}: {format_size(status.st_size)}, mode {status.st_mode & 0o777:o}"
        except OSError as error:
            yield f"{name}: {error.strerror}"


def _config_table(paths: Paths) -> dict[str, Any]:
    try:
        return parse(read_text(paths.config), paths.config)
    except BrokerError:
        return {}


def _verdict(paths: Paths, redactor: Redactor) -> str:
    try:
        load_settings(paths.config)
    except BrokerError as error:
        return "refused: " + redactor.text(str(error).replace(f"{paths.config}:", "broker.toml: ", 1))
    return "accepted"


def _keys(table: Mapping[str, object], within: tuple[str, ...], redactor: Redactor) -> Iterator[str]:
    for key, value in table.items():
        place = (*within, redactor.text(key))
        if isinstance(value, dict):
            yield from _keys(value, place, redactor)
        elif key in _SHOWN_KEYS:
            yield f"{'.'.join(place)} = {value if isinstance(value, int) else redactor.text(str(value))}"
        else:
            yield f"{'.'.join(place)} = {HIDDEN}"


def _from_daemon(redactor: Redactor) -> dict[str, list[str]]:
    def line(view: dict[str, Any], fields: tuple[str, ...]) -> str:
        said = {key: redactor.text(view[key]) for key in ("reason", "problem") if view.get(key)}
        return " ".join(f"{key}={said.get(key, view[key])}" for key in fields if view.get(key) is not None)

    questions = {
        "daemon": (Request("GET", "status"), _DAEMON_FIELDS),
        "sites": (Request("GET", "sites"), _SITE_FIELDS),
        "jobs": (Request("GET", "jobs", all=True, fold=True, limit=_NEWEST_JOBS), _JOB_FIELDS),
    }
    sections: dict[str, list[str]] = {heading: [] for heading in questions}
    try:
        for heading, (request, fields) in questions.items():
            sections[heading] = [line(view, fields) for view in query_if_running(request, _PATIENCE_S)]
    except (BrokerError, OSError) as error:
        sections["daemon"].append(redactor.text(str(error)))
    return sections


def _end_of_log(paths: Paths) -> list[str]:
    if paths.are_shared:
        return ["the service's log is for its administrator to read"]
    try:
        with open(paths.log, "rb") as log:
            start = log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            return log.read().decode(errors="replace").splitlines()[bool(start) :]
    except OSError:
        return []  # The report's section on files says why.
