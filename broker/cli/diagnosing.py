"""doctor."""

import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

from broker.cli.censoring import HIDDEN, Censor
from broker.cli.command import JSON, Args, command
from broker.cli.output import View, print_json, say
from broker.cli.peeking import peek
from broker.client.wire import Request
from broker.config.document import parse, read_text
from broker.config.paths import Paths, locate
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


@command(JSON, examples=["doctor", "doctor > report.txt"])
def doctor(args: Args) -> None:
    """Print what a bug report needs: versions, the config, sites, the newest jobs and the end of the log.

    Hosts, accounts, commands, variables and URLs are left out, and so is any word of a message that is not
    broker's own. It starts no daemon, and works with a bad config.
    """
    paths = locate()
    table = _config_table(paths)
    censor = Censor(table["sites"] if isinstance(table.get("sites"), dict) else ())
    report = {
        "versions": list(_versions()),
        "environment": sorted(name for name in os.environ if name.startswith(("BROKER_", "XDG_"))),
        "files": list(_files(paths)),
        "config": [_verdict(paths, censor), *_keys(table, (), censor)],
        **_from_daemon(censor),
        "log": list(censor.log(_end_of_log(paths)))[-_LOG_LINES:],
    }
    if args.json:
        print_json(report)
        return
    for heading, lines in report.items():
        say(f"{heading}:")
        for line in lines or ["none"]:
            say(f"  {line}")


def _versions() -> Iterator[str]:
    yield f"broker {version('gridbroker')}"
    yield f"{platform.python_implementation()} {platform.python_version()} on {platform.platform()}"
    for requirement in requires("gridbroker") or ():
        name = re.split(r"[^\w-]", requirement)[0]
        with suppress(PackageNotFoundError):  # an extra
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


def _config_table(paths: Paths) -> View:
    try:
        return parse(read_text(paths.config), paths.config)
    except BrokerError:
        return {}


def _verdict(paths: Paths, censor: Censor) -> str:
    try:
        load_settings(paths.config)
    except BrokerError as error:
        return "refused: " + censor.text(str(error).replace(f"{paths.config}:", "broker.toml: ", 1))
    return "accepted"


def _keys(table: Mapping[str, object], within: tuple[str, ...], censor: Censor) -> Iterator[str]:
    for key, value in table.items():
        place = (*within, censor.text(key))
        if isinstance(value, dict):
            yield from _keys(value, place, censor)
        elif key in _SHOWN_KEYS:
            yield f"{'.'.join(place)} = {value if isinstance(value, int) else censor.text(str(value))}"
        else:
            yield f"{'.'.join(place)} = {HIDDEN}"


def _from_daemon(censor: Censor) -> dict[str, list[str]]:
    def line(view: View, fields: tuple[str, ...]) -> str:
        said = {key: censor.text(view[key]) for key in ("reason", "problem") if view.get(key)}
        return " ".join(f"{key}={said.get(key, view[key])}" for key in fields if view.get(key) is not None)

    questions = {
        "daemon": (Request("GET", "status"), _DAEMON_FIELDS),
        "sites": (Request("GET", "sites"), _SITE_FIELDS),
        "jobs": (Request("GET", "jobs", all=True, fold=True, limit=_NEWEST_JOBS), _JOB_FIELDS),
    }
    sections: dict[str, list[str]] = {heading: [] for heading in questions}
    try:
        for heading, (request, fields) in questions.items():
            sections[heading] = [line(view, fields) for view in peek(request, _PATIENCE_S)]
    except (BrokerError, OSError) as error:
        sections["daemon"].append(censor.text(str(error)))
    return sections


def _end_of_log(paths: Paths) -> list[str]:
    if paths.are_shared:
        return ["the service's log is for its administrator to read"]
    try:
        with open(paths.log, "rb") as log:
            start = log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            return log.read().decode(errors="replace").splitlines()[bool(start) :]
    except OSError:
        return []  # `files` says why
